format: 1

# What `boardrig run` does when it is given no target.
default: [example]
