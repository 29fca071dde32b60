# An application and a debugger beside it. See docs/deployment.md.
#
#   export NCAI_TOKEN=$(openssl rand -hex 32)
#   docker compose -f docker/compose.yaml up --build

name: ncai-example

services:
  # Put yours here. It needs no change, and is not told of the sidecar.
  app:
    image: redis:7
    command: [redis-server, --save, ""]
    user: "999:999"

  ncai:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    image: ncai
    pid: service:app
    depends_on: [app]
    environment:
      NCAI_TOKEN: ${NCAI_TOKEN:?set it to a random string, such as that of openssl rand -hex 32}
    ports:
      - 127.0.0.1:7400:7400
    cap_drop: [ALL]
    cap_add:
      - SYS_PTRACE
      - DAC_OVERRIDE # To read the memory and the files of another user.
      - KILL # To signal that user's processes.
    security_opt: [no-new-privileges]
    read_only: true
    tmpfs: [/tmp]
    # Detaching usually takes a moment. It must never be cut short by SIGKILL.
    stop_grace_period: 30s
