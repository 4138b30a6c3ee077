kind: report
name: default
description: Every section, in every format. A run that names no report uses this one.
formats: [html, markdown, junit, csv, json, svg]
