kind: board
name: local
description: The machine that boardrig runs on.
local: {}
