# One image for the scheduler, the workers and the command, so that their versions agree.
# From the project's root: docker build -f cluster_configs/Dockerfile -t gum-dask:0.1.0 .
FROM python:3.11-slim

# implicit's training needs the OpenMP runtime.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*

WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY gum_dask gum_dask
# pip also compiles bytecode, without which every worker would start several seconds later.
RUN pip install --no-cache-dir -c constraints.txt ".[s3,train]" && rm -r gum_dask
# The kernels are for the processor that builds the image. A container on another kind compiles its own.
RUN gum-dask compile
COPY examples examples
COPY pipelines pipelines
COPY cluster_configs cluster_configs

RUN useradd --uid 1000 --create-home gum && install -d -o gum out
USER 1000
ENV XDG_CACHE_HOME=/tmp/cache MPLCONFIGDIR=/tmp/matplotlib
# Workers keep freed memory for their next task, and do not profile themselves: see docs/clusters.md.
ENV MALLOC_TRIM_THRESHOLD_=134217728 MALLOC_MMAP_THRESHOLD_=33554432 \
    DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED=False \
    DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED=False \
    DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL=500ms
CMD ["gum-dask", "--help"]
