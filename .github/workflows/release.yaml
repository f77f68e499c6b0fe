# For a tag such as v1.2.3: builds the release, and publishes it. docs/install.md says what it needs.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # The oldest C library on offer, so that the binary runs on the most systems.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-node@v5
        with: { node-version: 22, package-manager-cache: false }
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Name the repository, which npm's provenance needs
        run: npm pkg set --prefix sdks/typescript "repository.url=git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git"
      - run: deploy/release dist
      - name: Check that the tag is the version
        run: test "toolgate ${GITHUB_REF_NAME#v}" = "$(target/release/toolgate --version)"
      - run: .ci/check-release dist
      - name: Keep one copy of what is the same for each processor
        if: endsWith(matrix.runner, 'arm')
        run: rm dist/*-any.whl dist/*.tgz
      - run: rm dist/SHA256SUMS
      - uses: actions/upload-artifact@v4
        with: { name: "${{ matrix.runner }}", path: dist }

  image:
    needs: build
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, processor: amd64 }
          - { runner: ubuntu-24.04-arm, processor: arm64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    environment: release
    env:
      TAG: ${{ vars.IMAGE }}:${{ github.ref_name }}-${{ matrix.processor }}
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - run: docker build --file deploy/Dockerfile --tag "$TAG" . && docker run --rm "$TAG" --version
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.IMAGE_REGISTRY }}
          username: ${{ vars.IMAGE_USER }}
          password: ${{ secrets.IMAGE_PASSWORD }}
      - run: docker push "$TAG"

  publish:
    needs: [build, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    environment: release
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/download-artifact@v5
        with: { path: dist, merge-multiple: true }
      - run: mkdir dist-wheels && cp dist/*.whl dist-wheels && cd dist && sha256sum -- * >"$RUNNER_TEMP/SHA256SUMS"
      - uses: pypa/gh-action-pypi-publish@release/v1
        with: { packages-dir: dist-wheels, skip-existing: true }
      - uses: actions/setup-node@v5
        with: { node-version: 24, package-manager-cache: false }
      - run: npm publish --provenance --access public ./dist/*.tgz
      - uses: rust-lang/crates-io-auth-action@v1
        id: crates
      - run: rustup toolchain install 1.95 --profile minimal && cargo +1.95 publish --locked --no-verify
        env:
          CARGO_REGISTRY_TOKEN: ${{ steps.crates.outputs.token }}
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.IMAGE_REGISTRY }}
          username: ${{ vars.IMAGE_USER }}
          password: ${{ secrets.IMAGE_PASSWORD }}
      - run: docker buildx imagetools create --tag "$IMAGE:${GITHUB_REF_NAME#v}" "$IMAGE:$GITHUB_REF_NAME"-{amd64,arm64}
        env:
          IMAGE: ${{ vars.IMAGE }}
      - run: awk '/^## / { sections++; next } sections == 1' CHANGELOG.md >"$RUNNER_TEMP/notes.md"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file "$RUNNER_TEMP/notes.md" dist/* "$RUNNER_TEMP/SHA256SUMS"
        env:
          GH_TOKEN: ${{ github.token }}
