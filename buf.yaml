version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
breaking:
  use: [FILE] # the strictest: generated code keeps compiling, and the wire stays the same
