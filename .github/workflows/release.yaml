# On a tag such as v0.1.0, publishes the image and binaries for amd64 and arm64, and the chart.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    # Naming the shell turns on pipefail.
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - name: Build the image
        run: docker build --file deploy/docker/Dockerfile --tag "tollbar:$ARCH" .

      - name: Check that it has the tag's version
        run: diff <(docker run --rm "tollbar:$ARCH" --version) <(echo "tollbar ${GITHUB_REF_NAME#v}")

      - name: Check that it answers in place of envoyproxy/ratelimit
        run: |
          docker run --detach --name tollbar --read-only --publish 127.0.0.1:8080:8080 \
            --volume "$PWD/deploy/envoy/rules.yaml:/data/config/rules.yaml:ro" \
            --env RUNTIME_ROOT=/data --env USE_STATSD=false "tollbar:$ARCH"
          curl --fail --silent --show-error --retry 5 --retry-all-errors http://127.0.0.1:8080/healthcheck
          docker exec tollbar /bin/tollbar ask edge api_key=k1 | grep '4 left'

      - name: Pack the image and its binary
        run: |
          mkdir dist
          docker save --output "dist/image-$ARCH.tar" "tollbar:$ARCH"
          docker cp tollbar:/bin/tollbar .
          tar --create --gzip --file "dist/tollbar-${GITHUB_REF_NAME#v}-linux-$ARCH.tar.gz" tollbar LICENSE

      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ matrix.arch }}
          path: dist
          retention-days: 1

  # Nothing is pushed until both builds have passed.
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: dist
          merge-multiple: true

      - name: Name the image and the chart
        run: |
          {
            echo "VERSION=${GITHUB_REF_NAME#v}"
            echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
            echo "CHARTS=oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >>"$GITHUB_ENV"

      - name: Pack the chart
        run: deploy/helm/package "$VERSION" "$IMAGE" dist

      - name: Push the image
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for arch in amd64 arm64; do
            docker load --input "dist/image-$arch.tar"
            docker tag "tollbar:$arch" "$IMAGE-$arch"
            docker push "$IMAGE-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"

      - name: Push the chart
        run: |
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/tollbar-$VERSION.tgz" "$CHARTS"

      - name: Create the release
        working-directory: dist
        run: |
          sha256sum tollbar-* >SHA256SUMS
          options=(--verify-tag --notes "Image: \`$IMAGE\`. Chart: \`$CHARTS/tollbar\`. The changes are in CHANGELOG.md.")
          if [[ $VERSION == *-* ]]; then options+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${options[@]}" tollbar-* SHA256SUMS
