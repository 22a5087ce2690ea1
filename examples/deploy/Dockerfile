# From the top of the checkout:
#   docker build --file examples/deploy/Dockerfile --tag aiomr .
# The machines that submit jobs need the same minor version of Python.
ARG PYTHON=3.12

FROM python:${PYTHON} AS build
ARG PACKAGES="pyarrow boto3"
WORKDIR /source
COPY LICENSE MANIFEST.in README.md pyproject.toml setup.py ./
COPY aiomr aiomr
RUN python -m venv /opt/aiomr && AIOMR_REQUIRE_COMPILED=1 /opt/aiomr/bin/pip install --no-cache-dir . ${PACKAGES}

FROM python:${PYTHON}-slim
COPY --from=build /opt/aiomr /opt/aiomr
RUN useradd --uid 10001 --create-home --home-dir /var/lib/aiomr aiomr
ENV PATH=/opt/aiomr/bin:$PATH AIOMR_HOME=/var/lib/aiomr
USER 10001
ENTRYPOINT ["aiomr"]
