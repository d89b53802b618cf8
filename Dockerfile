# docker build -t batchwell .
# docker build -t batchwell:cuda --build-arg TORCH=cuda .
#
# The CUDA build has torch's CUDA 13.0. Its host needs the NVIDIA Container Toolkit, a driver of
# version 580 or later, and a GPU of compute capability 7.5 or later.
ARG TORCH=cpu

FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY client client
COPY service service
RUN pip wheel --no-deps --wheel-dir /wheel . \
    && python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
e = p['optional-dependencies']; print(*p['dependencies'], *e['fast'], *e['service'], sep='\n')" \
    | grep -v '^batchwell' > /requirements.txt

FROM python:3.12-slim AS base-cpu

FROM python:3.12-slim AS base-cuda
# Triton compiles its launcher when it first runs.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

FROM base-${TORCH}
ARG TORCH
RUN useradd --uid 10001 --no-create-home batchwell && install -d -o batchwell /data /cache \
    && python -m venv /opt/batchwell
ENV PATH=/opt/batchwell/bin:$PATH PIP_NO_CACHE_DIR=1
# torch, the other requirements and batchwell have a layer each, so that a change to the source
# makes a node pull megabytes, and not gigabytes.
RUN if [ "$TORCH" = cpu ]; then export PIP_INDEX_URL=https://download.pytorch.org/whl/cpu; fi; \
    pip install torch==2.14.1 torchvision==0.29.1
COPY --from=build /requirements.txt /opt/batchwell/
RUN pip install --requirement /opt/batchwell/requirements.txt
COPY --from=build /wheel /opt/batchwell/wheel
RUN pip install --no-deps /opt/batchwell/wheel/*.whl
ENV HOME=/cache BATCHWELL_HOME=/data BATCHWELL_HOST=0.0.0.0 \
    NUMBA_CACHE_DIR=/cache/numba TRITON_CACHE_DIR=/cache/triton
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=120s CMD ["python", "-m", "batchwell_service.healthcheck"]
ENTRYPOINT ["batchwell"]
CMD ["serve"]
