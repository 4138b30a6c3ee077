kind: toolchain
name: host
description: This machine as it is. Nothing about it is pinned.
host: {}
