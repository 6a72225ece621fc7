/* oneDNN's local response normalization, through its C interface. */
#ifndef NORMKIT_BENCH_LRN_ONEDNN_H
#define NORMKIT_BENCH_LRN_ONEDNN_H

#include <normkit/normkit.h>
#include <stdbool.h>

typedef struct onednn_lrn onednn_lrn;

/* oneDNN's forward for training saves a workspace, which its backward reads. */
typedef enum lrn_phase { INFERENCE, BACKWARD, TRAINING, PHASES } lrn_phase;
enum { X, Y, DY, DX, TENSORS };

onednn_lrn *onednn_lrn_make(normkit_lrn_op op, bool within, lrn_phase phase,
                            const normkit_view views[TENSORS]);
void onednn_lrn_run(void *lrn);
/* Which of its implementations it chose. */
const char *onednn_lrn_name(const onednn_lrn *lrn);
void onednn_lrn_free(onednn_lrn *lrn);

#endif
