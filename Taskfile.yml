# With only Go and Node installed, run a task with
#   go run github.com/go-task/task/v3/cmd/task@v3.54.0 test
version: "3"

set: [pipefail]

vars:
  TOOLS: "{{.ROOT_DIR}}/.tools"
  LINT_VERSION: 2.12.2
  LINT: "{{.TOOLS}}/golangci-lint-{{.LINT_VERSION}}"

tasks:
  default:
    silent: true
    cmd: "{{.TASK_EXE}} --list"

  build:
    desc: Build ./buzz
    env: { CGO_ENABLED: 0 }
    cmd: go build -trimpath -o buzz{{exeExt}} ./cmd/buzz

  release:
    desc: Build archives and checksums in release/; VERSION and TARGETS are optional
    vars:
      DESCRIBED: { sh: git describe --tags --always --dirty }
      VERSION: "{{.VERSION | default .DESCRIBED}}"
      TARGETS: '{{.TARGETS | default "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64"}}'
    cmd: deploy/release.sh release {{q .VERSION}} {{.TARGETS}}

  bench:
    desc: Compare buzz with its peers; flags go after --
    deps: [install:redis]
    dir: bench
    cmd: go run . {{.CLI_ARGS}}

  test:
    desc: Install what the tests need, then run every check
    cmds:
      - task: test:bundle
      - task: test:all-at-once

  # The tests often wait. Compiling and linting run at a priority that takes only that time.
  test:all-at-once:
    internal: true
    deps: [test:suites, test:meanwhile]

  test:suites:
    internal: true
    deps: [install:cluster, install:mongodb]
    cmds:
      - task: test:web
      - task: test:go

  test:meanwhile:
    internal: true
    cmds:
      - task: compile:binary
      - task: compile:tests
      - task: lint
      - task: test:bench
      # Fuzzing compiles a package's imports again. The others' seeds run as tests.
      - { task: test:fuzz, vars: { FUZZ_IN: codec proto, FUZZ_TIME: 30000x } }

  compile:binary:
    internal: true
    run: once
    cmd: go list -export ./cmd/buzz ./examples/... >/dev/null

  compile:tests:
    internal: true
    run: once
    cmd: nice -n 19 go list -race -test -export ./... >/dev/null

  lint:
    desc: Run go vet, golangci-lint, Biome and tsc
    deps: [install:lint, install:npm]
    # A cache that checkouts share reports one's findings in another, without its nolint comments.
    env: { GOLANGCI_LINT_CACHE: "{{.LINT}}/cache" }
    cmds:
      - for: [., bench]
        cmd: cd {{.ITEM}} && nice -n 19 go vet ./... && nice -n 19 "{{.LINT}}/bin/golangci-lint" run --config "{{.ROOT_DIR}}/.golangci.yml"
      - npm --prefix web run lint
      - npm --prefix web run typecheck

  test:bundle:
    desc: Check that the committed browser bundle is what its sources build
    deps: [install:npm]
    dir: web
    silent: true
    cmd: |
      before=$(cksum dist/*)
      npm run build
      if [ "$before" != "$(cksum dist/*)" ]; then
        echo "web/dist was stale. It has been rebuilt: commit it." >&2
        exit 1
      fi

  test:go:
    desc: Run the Go tests with the race detector; a skipped test fails
    deps: [install:browsers, install:cluster, install:mongodb, install:npm, compile:tests]
    cmd: { task: go-test, vars: { NAME: go, GO: go test -race } }

  test:bench:
    desc: Test the benchmarks' own code
    cmd: { task: go-test, vars: { NAME: bench, GO: go -C bench test } }

  go-test:
    internal: true
    silent: true
    cmd: |
      mkdir -p "{{.TOOLS}}"
      log="{{.TOOLS}}/{{.NAME}}-test.log"
      echo "{{.GO}}"
      if ! {{.GO}} -vet=off -parallel 4 -count=1 -timeout 14m -v ./... >"$log" 2>&1; then
        grep -Ev '^ *(=== (RUN|PAUSE|CONT)|--- PASS)' "$log"
        grep -E '^ *--- FAIL' "$log"
        exit 1
      fi
      grep '^ok' "$log"
      if grep -E '^ *--- SKIP' "$log"; then
        echo "A skipped test is a failure." >&2
        exit 1
      fi

  test:cluster:
    desc: Run the cluster's scenarios at full length, against their time limits, and the 50-node simulation
    deps: [install:cluster]
    env: { CLUSTER_TEST_FULL: 1 }
    cmds:
      - go test -count=1 -timeout 30m -v -run Simulat ./cluster -seeds 50
      - go test -count=1 -parallel 1 -timeout 30m -v -run Cluster ./integration

  test:soak:
    desc: Soak three nodes for 20 minutes with churn, kills and partitions
    deps: [install:cluster, install:mongodb]
    env: { CLUSTER_TEST_FULL: 1 }
    cmd: go test -count=1 -timeout 30m -v -run TestSoak ./integration

  test:fuzz:
    desc: Run each fuzzer under the folders FUZZ_IN for FUZZ_TIME
    silent: true
    cmd: |
      grep -rHo --include='*_test.go' --exclude-dir=node_modules '^func Fuzz[A-Za-z0-9_]*' {{.FUZZ_IN | default "."}} | while IFS=: read -r file func; do
        echo "${func#func } in ${file%/*}"
        go -C "${file%/*}" test -run '^$' -fuzz "^${func#func }\$" -fuzztime {{.FUZZ_TIME | default "10s"}} -fuzzminimizetime 1s || exit 1
      done

  test:web:
    desc: Run the TypeScript tests; a skipped test fails
    deps: [install:browsers, install:npm, compile:binary]
    silent: true
    cmd: |
      mkdir -p "{{.TOOLS}}"
      npm --prefix web test | tee "{{.TOOLS}}/web-test.log"
      if grep -E '(skipped|todo) [1-9][0-9]*$' "{{.TOOLS}}/web-test.log"; then
        echo "A skipped test is a failure." >&2
        exit 1
      fi

  test:install:
    desc: Install the last commit's binary and SDKs outside the checkout, and use them
    deps: [install:browsers, install:npm]
    cmd: node --test --test-reporter=spec integration/install/install.test.mjs

  test:storage:
    desc: Run the storage fault tests at full size
    deps: [install:mongodb]
    env: { STORAGE_TEST_FULL: 1 }
    cmds:
      - go test -count=1 -run NaiveInbox ./internal/inbox -seeds 20
      - go test -count=1 -parallel 1 -run 'Kill9|FullDisk|PausedMongoDB|ClusterWithAStore' -v ./integration

  test:sharded:
    desc: Run the store's conformance suite through a mongos with two shards
    deps: [install:mongodb]
    cmd: go test -count=1 -tags sharded -run TestSharded -v ./internal/store

  install:mongodb:
    run: once
    silent: true
    status: ['test -x "{{.TOOLS}}/mongodb/bin/mongos" || { command -v mongod && command -v mongos; }']
    preconditions:
      - sh: command -v micromamba
        msg: The tests need mongod and mongos. Put them on PATH, or install micromamba so that this task can get them from conda-forge.
    cmd: micromamba create --yes --quiet --prefix "{{.TOOLS}}/mongodb" --override-channels --channel conda-forge mongodb

  install:lint:
    run: once
    silent: true
    status: ['test -x "{{.LINT}}/bin/golangci-lint"']
    cmd: |
      if command -v micromamba >/dev/null; then # building it takes minutes
        micromamba create --yes --quiet --prefix "{{.LINT}}" --override-channels --channel conda-forge golangci-lint={{.LINT_VERSION}}
      else
        GOBIN="{{.LINT}}/bin" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v{{.LINT_VERSION}}
      fi

  install:npm:
    run: once
    dir: web
    status: [test node_modules/.package-lock.json -nt package-lock.json]
    cmd: npm ci --no-audit --no-fund

  install:browsers:
    run: once
    silent: true
    status:
      - command -v chromium
      - command -v firefox-esr
    preconditions:
      - sh: grep -qx ID=debian /etc/os-release
        msg: The tests need chromium and firefox-esr on PATH. This task can install them only on Debian.
    cmd: |
      as_root=
      if [ "$(id -u)" != 0 ]; then as_root=sudo; fi
      echo "Installing chromium and firefox-esr"
      $as_root apt-get update -qq
      $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium firefox-esr

  # nginx is unpacked and not installed, which would start it as a web server.
  install:cluster:
    run: once
    silent: true
    deps: [install:browsers] # apt runs once at a time
    status:
      - test -x "{{.TOOLS}}/nginx/usr/sbin/nginx"
      - PATH="$PATH:/usr/sbin" command -v nft
      - PATH="$PATH:/usr/sbin" command -v ip
    cmd: |
      as_root=
      if [ "$(id -u)" != 0 ]; then as_root=sudo; fi
      echo "Installing nftables, iproute2 and nginx"
      $as_root apt-get update -qq
      $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends nftables iproute2
      mkdir -p "{{.TOOLS}}/nginx" && cd "{{.TOOLS}}/nginx"
      apt-get download -qq nginx libnginx-mod-stream
      for package in *.deb; do dpkg -x "$package" .; done

  install:redis:
    run: once
    silent: true
    status: [command -v redis-server]
    cmd: |
      as_root=
      if [ "$(id -u)" != 0 ]; then as_root=sudo; fi
      echo "Installing redis-server"
      $as_root apt-get update -qq
      $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends redis-server
