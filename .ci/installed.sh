#!/usr/bin/env bash
# Usage: installed.sh BIN_FOLDER NEW_FOLDER ENTRY TABLE. Checks that init, figures and lab work away from the repository.
set -euo pipefail
export PATH="$1:$PATH"
committed="$PWD/figures"
mkdir "$2" && cd "$2"
statebench-lite init work && cd work
statebench-lite figures "$3"
cmp "figures/$4.csv" "$committed/$4.csv"

port="$(python -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')"
statebench-lite lab --no-browser --ip 127.0.0.1 --port "$port" --IdentityProvider.token=check >lab.log 2>&1 &
trap "kill $!" EXIT
for _ in $(seq 60); do
  if python -c "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:$port/api/contents/notebooks/00-start.ipynb?token=check')" 2>/dev/null; then
    echo "JupyterLab serves the start notebook"
    exit 0
  fi
  sleep 1
done
cat lab.log
exit 1
