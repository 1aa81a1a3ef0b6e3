name: Test

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    env:
      # With this, the TLS library needs no assembler on Windows.
      AWS_LC_SYS_PREBUILT_NASM: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The recorded compile errors are those of this version.
      - run: rustup default 1.95.0
      - run: cargo test
      - run: cargo test --workspace --all-features
