version: "2"

run:
  timeout: 15m
  allow-parallel-runners: true
  build-tags: [sharded]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    misspell:
      mode: restricted
    nolintlint:
      require-explanation: true
      require-specific: true
    # The layout: which of our packages each folder may import. Tests are free.
    depguard:
      rules:
        leaves:
          list-mode: lax
          files: ["${base-path}/proto/**", "${base-path}/certs/**", "!$test"]
          deny: &ours
            - pkg: github.com/buzz/buzz
              desc: the layout in .golangci.yml does not allow it
        on-proto:
          list-mode: lax
          files:
            - ${base-path}/codec/**
            - ${base-path}/internal/queue/**
            - ${base-path}/internal/topic/**
            - ${base-path}/internal/monitor/**
            - "!$test"
          allow: [github.com/buzz/buzz/proto]
          deny: *ours
        servers:
          list-mode: lax
          files: ["${base-path}/edge/**", "${base-path}/cluster/**", "!$test"]
          allow:
            - github.com/buzz/buzz/proto
            - github.com/buzz/buzz/codec
            - github.com/buzz/buzz/certs
            - github.com/buzz/buzz/internal/queue
            - github.com/buzz/buzz/internal/topic
            - github.com/buzz/buzz/internal/monitor
          deny: *ours
        sdk:
          list-mode: lax
          files: ["${base-path}/client/**", "!$test"]
          allow:
            - github.com/buzz/buzz/proto
            - github.com/buzz/buzz/codec
            - github.com/buzz/buzz/client
          deny: *ours
        only-node-assembles:
          list-mode: lax
          files: ["${base-path}/internal/**", "!${base-path}/internal/node/**", "!$test"]
          deny:
            - pkg: github.com/buzz/buzz/edge
              desc: only internal/node knows edge
            - pkg: github.com/buzz/buzz/cluster
              desc: only internal/node knows cluster
        features:
          list-mode: lax
          files: ["${base-path}/internal/{inbox,feed,heat}/**", "!$test"]
          deny:
            - pkg: github.com/buzz/buzz/internal/api
              desc: imports go from api to features, not back
        foundations:
          list-mode: lax
          files: ["${base-path}/internal/{auth,store,webhook}/**", "!$test"]
          allow:
            - github.com/buzz/buzz/proto
            - github.com/buzz/buzz/internal/store
          deny: *ours
  exclusions:
    presets: [std-error-handling, common-false-positives]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/buzz/buzz]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
