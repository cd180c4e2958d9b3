# `make stubs` runs this for the Node example. For another language, add its plugins, as below.
version: v2
inputs:
  - directory: proto
plugins:
  - local: client/examples/node/node_modules/.bin/protoc-gen-es
    out: client/examples/node/generated
    opt: [target=ts, import_extension=ts, erasable_syntax=true] # Node runs it as it is

  # Go, with protoc-gen-go and protoc-gen-go-grpc on PATH:
  # - {local: protoc-gen-go, out: generated/go, opt: paths=source_relative}
  # - {local: protoc-gen-go-grpc, out: generated/go, opt: paths=source_relative}

  # Java, with protoc and protoc-gen-grpc-java on PATH. C++, C#, PHP and Ruby are alike:
  # - {protoc_builtin: java, out: generated/java}
  # - {local: protoc-gen-grpc-java, out: generated/java}

# The proto files name no language's package. This fills them in:
# managed:
#   enabled: true
#   override:
#     - {file_option: go_package_prefix, value: example.com/yours/generated/go}
