# Publishes the image, and tags a commit whose action.yml pulls it. Branches keep `image: Dockerfile`.
name: release
on:
  workflow_dispatch:
permissions: {}
concurrency: release
jobs:
  release:
    if: github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.IMAGE_REGISTRY }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0
      - id: build
        run: |
          : "${REGISTRY:?Set the repository variable IMAGE_REGISTRY to the host of the container registry.}"
          tag="v$(sed -n 's/^__version__ = "\(.*\)"$/\1/p' agentgate/version.py)"
          if git rev-parse --quiet --verify "refs/tags/$tag"; then
            echo "::error::$tag is released already. Raise __version__."
            exit 1
          fi
          image="$REGISTRY/${GITHUB_REPOSITORY,,}:$tag"
          docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" -t "$image" .
          docker run --rm --entrypoint agentgate "$image" demo
          printf 'tag=%s\nimage=%s\n' "$tag" "$image" >> "$GITHUB_OUTPUT"
      - name: Publish the image, then the tags that name it
        env:
          GH_TOKEN: ${{ github.token }}
          IMAGE: ${{ steps.build.outputs.image }}
          TAG: ${{ steps.build.outputs.tag }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker push "$IMAGE"
          docker logout "$REGISTRY"
          pinned="$(docker inspect --format '{{index .RepoDigests 0}}' "$IMAGE")"
          # Users pull with no login, so a private image must stop the release here.
          docker pull "$pinned"
          .ci/pin-image "$pinned"
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" \
            commit --message "Release $TAG" action.yml
          gh auth setup-git
          git push --atomic origin "HEAD:refs/tags/$TAG" "+HEAD:refs/tags/${TAG%%.*}"
          gh release create "$TAG" --verify-tag --notes-file CHANGELOG.md
