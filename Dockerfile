# docker build -t batchwell .
# docker build -t batchwell:cuda --build-arg TORCH=cuda .
ARG TORCH=cpu

FROM python:3.12-slim AS build
ARG TORCH
RUN python -m venv /opt/batchwell
ENV PATH=/opt/batchwell/bin:$PATH PIP_NO_CACHE_DIR=1
# torch comes first, so that its gigabytes stay cached when the source changes.
RUN if [ "$TORCH" = cpu ]; then export PIP_INDEX_URL=https://download.pytorch.org/whl/cpu; fi; \
    pip install 'torch>=2.6'
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY client client
COPY service service
RUN pip install '.[service]'

FROM python:3.12-slim AS base-cpu

FROM python:3.12-slim AS base-cuda
# Triton compiles its launcher when it first runs.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

FROM base-${TORCH}
RUN useradd --uid 10001 --no-create-home batchwell && install -d -o batchwell /data /cache
COPY --from=build /opt/batchwell /opt/batchwell
ENV PATH=/opt/batchwell/bin:$PATH HOME=/cache \
    BATCHWELL_HOME=/data BATCHWELL_HOST=0.0.0.0 \
    NUMBA_CACHE_DIR=/cache/numba TRITON_CACHE_DIR=/cache/triton
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=120s CMD ["python", "-m", "batchwell_service.healthcheck"]
ENTRYPOINT ["batchwell"]
CMD ["serve"]
