/* A run's outputs, as the float32 files that boardrig scores. */
#ifndef OUTPUTS_H
#define OUTPUTS_H

/* Takes the last run's outputs from the runtime. */
void collect_outputs(void);
/* Appends them to `output0.f32`, `output1.f32` and so on, and a line of their sizes to `lengths.txt`. */
void append_outputs(const char *folder);
/* Appends text to a file of that folder. */
void append_text(const char *folder, const char *name, const char *text);

#endif
