FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE* ./
COPY optimizer optimizer
COPY server server
RUN python -m venv /opt/einplan && /opt/einplan/bin/pip install --no-cache-dir .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home einplan && install -d -o einplan /data
COPY --from=build /opt/einplan /opt/einplan
# The server refuses to start on this address until it is given EINPLAN_TOKEN or EINPLAN_NO_AUTH.
ENV PATH=/opt/einplan/bin:$PATH EINPLAN_HOST=0.0.0.0 EINPLAN_PORT=8000 EINPLAN_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-m", "server._health"]
CMD ["einplan", "serve"]
