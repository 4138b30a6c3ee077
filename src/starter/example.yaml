# A step is built once, and again only when something that it depends on changes.
kind: step
name: corpus
matrix: {lines: [20000, 80000]}
inputs: {greeting: ./files/greeting.txt}
run: |
  seq {{ matrix.lines }} | cat {{ inputs.greeting }} - > {{ out }}/corpus.txt
outputs: [corpus.txt]
---
# A benchmark is measured on every run. With no `parse:`, its metric is the command's wall time.
kind: benchmark
name: example
description: How long sorting a text takes.
boards: [local]
matrix: {lines: [20000, 80000]}
inputs: {text: "corpus:corpus.txt"}
run: sort {{ inputs.text }} > /dev/null
