kind: pipeline
name: nightly
targets: [example]
# To catch regressions, add these two lines, and start the baseline with `boardrig run nightly --accept`.
# baseline: main
# gates: {wall_ms: {regression: 10%}}
