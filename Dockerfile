# Targets: gpu (the default), cpu and export. CUDA comes as wheels, and its driver from the host.
FROM python:3.14-slim-trixie AS python
ENV PIP_DISABLE_PIP_VERSION_CHECK=1


FROM python AS wheel
WORKDIR /opt/build
COPY deploy/requirements/build.txt ./
RUN python -m venv tools && tools/bin/pip install --no-cache-dir --no-deps -r build.txt
COPY pyproject.toml README.md LICENSE ./
COPY client client
COPY server server
COPY export export
RUN tools/bin/hatchling build --target wheel


# Each target installs its dependencies before the wheel, so a change of code keeps that layer.
FROM python AS runtime
WORKDIR /opt/tubelet
RUN python -m venv venv
ENV PATH=/opt/tubelet/venv/bin:$PATH
ENTRYPOINT ["tubelet"]


FROM runtime AS export
COPY deploy/requirements/export.txt ./
RUN pip install --no-cache-dir --no-deps -r export.txt
COPY --from=wheel /opt/build/dist dist
RUN pip install --no-cache-dir --no-deps dist/*.whl
# It is run as whoever owns the output folder: a user with no name or home in the image.
ENV HOME=/tmp USER=tubelet
USER 65534:65534
CMD ["export", "--help"]


FROM runtime AS server
# Compiled kernels are all that a server writes. A new volume takes this folder's mode.
RUN mkdir -p /var/cache/tubelet && chmod 1777 /var/cache/tubelet
# With these addresses it refuses to start until it has tokens, a client CA or --allow-anonymous.
ENV TUBELET_LISTEN=0.0.0.0:50051 \
    TUBELET_METRICS_LISTEN=0.0.0.0:9464 \
    NUMBA_CACHE_DIR=/var/cache/tubelet/numba
EXPOSE 50051 9464
COPY --chmod=644 deploy/healthcheck.py ./
HEALTHCHECK --interval=10s --timeout=10s --start-period=10m CMD ["python", "/opt/tubelet/healthcheck.py"]
CMD ["serve"]


FROM server AS cpu
COPY deploy/requirements/cpu.txt ./
RUN pip install --no-cache-dir --no-deps -r cpu.txt
COPY --from=wheel /opt/build/dist dist
RUN pip install --no-cache-dir --no-deps dist/*.whl
ENV TUBELET_DEVICE=cpu
USER 65534:65534


FROM server AS gpu
COPY deploy/requirements/gpu.txt ./
RUN pip install --no-cache-dir --no-deps -r gpu.txt
COPY --from=wheel /opt/build/dist dist
RUN pip install --no-cache-dir --no-deps dist/*.whl
ENV TUBELET_DEVICE=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    CUDA_CACHE_PATH=/var/cache/tubelet/cuda \
    CUPY_CACHE_DIR=/var/cache/tubelet/cupy
USER 65534:65534
