# Publishes the image, the chart and the archives for a tag such as v0.1.0.
#
# It needs the repository's variables REGISTRY, such as registry.example.org/roadstead, and REGISTRY_USER, and the
# secret REGISTRY_PASSWORD. The image goes to REGISTRY/roadstead, and the chart to REGISTRY/charts/roadstead.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - name: Check that the tag, the program and the chart have one version
      run: |
        version=${GITHUB_REF_NAME#v}
        grep --fixed-strings --line-regexp "version = \"$version\"" Cargo.toml
        grep --fixed-strings --line-regexp "version: $version" charts/roadstead/Chart.yaml
        grep --fixed-strings --line-regexp "appVersion: $version" charts/roadstead/Chart.yaml
    - name: Build the archive and the image
      run: |
        rustup default "$(sed --quiet 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
        dist/image
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ matrix.runner }}
        path: target/dist/roadstead-*
        if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/download-artifact@v5
      with:
        path: release
        merge-multiple: true
    - name: Log in
      env:
        REGISTRY_USER: ${{ vars.REGISTRY_USER }}
        REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      run: |
        podman login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
        helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
    - name: Push the image, for both architectures under one tag
      run: |
        podman manifest create roadstead
        for image in release/*.oci.tar; do podman manifest add roadstead "oci-archive:$image"; done
        podman manifest push --all roadstead "docker://$REGISTRY/roadstead:${GITHUB_REF_NAME#v}"
    - name: Push the chart, with that image as its default
      run: |
        sed --in-place "s|^  repository: \"\"|  repository: $REGISTRY/roadstead|" charts/roadstead/values.yaml
        helm lint --strict charts/roadstead
        helm package charts/roadstead --destination release
        helm push release/roadstead-*.tgz "oci://$REGISTRY/charts"
    - name: Publish the files
      env:
        GH_TOKEN: ${{ github.token }}
      working-directory: release
      run: |
        sha256sum roadstead-* >SHA256SUMS
        gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md has the changes and the upgrade steps." ./*
