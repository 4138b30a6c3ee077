kind: parser
name: crash
description: Any program that crashed or could not start; the other parsers extend it
failures:
  # A saved log has the shell's message in its user's language.
  the program crashed: 'Segmentation fault|Bus error|Floating point exception|\(core dumped\)|^Aborted$|^terminate called|段错误|Speicherzugriffsfehler|Erreur de segmentation'
  the program was built for another processor: 'Illegal instructio|Exec format error|非法指令'
  the program was killed, perhaps for want of memory: '(?:^|[0-9] +)Killed\b'
  a library is missing or too old: 'error while loading shared libraries|version .GLIBC\S+ not found'
