# For those who host the project on GitHub: a tag such as v0.2.0 drafts a release with both wheels,
# the sdist and the Windows library. This file has never been run; the scripts that it calls have.
name: release

on:
  push:
    tags: ['v*']

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-latest
    container: debian:12
    steps:
      - run: apt-get update && apt-get install --yes git ca-certificates bzip2 gh zip
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: ./run wheel && ./run wheel --aarch64 && ./run wheel --sdist
      - run: ./run windows && cd dist/windows && zip -r "../lowtri-${GITHUB_REF_NAME#v}-windows-x64.zip" .
      - run: LOWTRI_WHEELS="$PWD/dist" scripts/check-wheels.sh -k 'not older_c_library'
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes dist/lowtri-*
        env:
          GH_TOKEN: ${{ github.token }}
