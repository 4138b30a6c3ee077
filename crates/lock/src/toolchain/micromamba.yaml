# The release of micromamba that is downloaded on a machine that has none: its file in conda-forge, and that file's
# SHA-256 for each platform.
file: micromamba-2.9.0-0.tar.bz2
sha256:
  linux-64: 8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd
  linux-aarch64: e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f
