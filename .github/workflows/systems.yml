# The whole check on Linux, and on each system the tests of what differs between them.
name: systems

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm  # .ci/run installs Debian's packages
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  system:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-latest, cc: gcc}
          - {os: ubuntu-24.04-arm, cc: gcc}
          - {os: macos-latest, cc: clang}
          - {os: windows-latest, cc: gcc}
          - {os: windows-latest, cc: clang}
          - {os: windows-latest, cc: zig cc}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    env:
      CC: ${{ matrix.cc }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install '.[onnxruntime]' pytest
      - if: matrix.cc == 'zig cc'
        run: |
          pip install '.[compiler]'
          python -c 'import ziglang; print(ziglang.__path__[0])' >> "$GITHUB_PATH"
      - run: nnkit devices
      - run: nnkit run examples/digits.onnx examples/seven.npy --expect examples/seven_probabilities.npy --no-fallback
      - run: nnkit convert examples/digits.onnx small.tflite --dtype int8 --calibrate examples/held_out.npz --min-sqnr 30
      - run: nnkit bench small.tflite --profile
      - run: pytest -q tests/support/test_every_system.py tests/kernels/test_other_machines.py -k 'not test_arm'
