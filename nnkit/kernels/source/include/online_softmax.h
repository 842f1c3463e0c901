// The attention kernels compute softmax online, as FlashAttention does: the keys are taken a block at a time. Each
// query keeps its highest score so far (its peak), and the sum of its weights and of its weighted values relative to
// that peak.

#define LOWEST -3.40282347e38f  // the first peak: scores of minus infinity then weigh 0, and are no NaN
#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)

// Whether a query's weights are made 0, by their total. Guard 1 is for a query that sees no key, and 2 for any NaN.
INLINE int is_guarded(idx guard, float total) { return guard && (total == 0.0f || (guard == 2 && total != total)); }
