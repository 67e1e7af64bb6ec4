# One image for every Baton service. Build from the repository's root: docker build -f ops/Dockerfile .
FROM python:3.11-slim-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
ENV PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1 PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt
WORKDIR /src
RUN python -m venv /opt/baton

# Torch's CPU build gets a layer of its own, so that a change to the source does not fetch it again.
# With TORCH=default, the build with CUDA is installed along with Baton instead.
ARG TORCH=cpu
COPY constraints.txt ./
COPY ops/install-torch ops/
# The image's user cannot write bytecode, so it is made here. A few of torch's files need a newer Python.
RUN BATON_TORCH=$TORCH ops/install-torch /opt/baton/bin/python \
    && { python -m compileall -qq -j 0 /opt/baton/lib || true; }

COPY pyproject.toml README.md LICENSE ./
COPY services services
COPY shared shared
# bcrypt is for the login of Compose's monitoring profile.
RUN /opt/baton/bin/pip install . bcrypt \
    && /opt/baton/bin/python -c "import baton.kernels._native"

FROM python:3.11-slim-bookworm
RUN useradd --create-home --uid 10001 baton \
    && install -d -o baton -g baton /models /run/scrape /run/login \
    && install -d -o baton -g baton -m 700 /data
COPY --from=build /opt/baton /opt/baton
ENV PATH=/opt/baton/bin:$PATH HF_HOME=/models BATON_DATA_DIR=/data
USER 10001
VOLUME /models /data
EXPOSE 8000
ENTRYPOINT ["baton"]
# With no key given, the server makes one in /data and prints it.
CMD ["serve", "--host", "0.0.0.0"]
