#!/usr/bin/env bash
# Install outside the checkout, from a built wheel and from the git URL, then run the demo and the PhysioNet job.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
tar -xf "$ICUCAST_TEST_DATA/physionet2012.tar.xz"
python3 -m venv venv
venv/bin/pip wheel -q --no-deps "$checkout"

for source in icucast-*.whl "git+file://$checkout"; do
  venv/bin/pip uninstall -qy icucast 2>/dev/null
  venv/bin/pip install -q "$source"
  venv/bin/icucast demo --overwrite
  venv/bin/icucast train physionet2012/set-a --folds 0 --out run --overwrite
  venv/bin/icucast predict run physionet2012/set-b --out risks.csv
  test "$(wc -l <risks.csv)" -eq 4001
done
echo "Both installs work."
