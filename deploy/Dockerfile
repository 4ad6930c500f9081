# From the package's folder, after `npm ci` in a checkout:
#   docker build -f deploy/Dockerfile -t portlease .
FROM node:24.16.0-slim
COPY dist/portlease.cjs /opt/portlease/dist/portlease.cjs
USER 1000:1000
ENTRYPOINT ["node", "/opt/portlease/dist/portlease.cjs"]
CMD ["serve"]
