/* What the importers of convolutions, pooling and resampling share. An image is [batch, channels, spatial axes...]. */
#ifndef DPT_COMPILER_ONNX_OPS_WINDOWS_H
#define DPT_COMPILER_ONNX_OPS_WINDOWS_H

#include "compiler/onnx/node.h"

enum { DPT_MAX_SPATIAL = 3, DPT_MAX_WINDOW = 1 << 20 };

/* How a window moves along one axis: over `size` places and the padding around them, with `stops` stops. */
typedef struct dpt_slide {
    int64_t size, stops, kernel, stride, dilation, before, after;
} dpt_slide;
#define DPT_STANDING(places) ((dpt_slide){.size = (places), .stops = (places), .kernel = 1, .stride = 1, .dilation = 1})

typedef struct dpt_slides {
    int rank;
    dpt_slide along[DPT_MAX_SPATIAL];
} dpt_slides;

static inline int64_t dpt_slide_reach(dpt_slide slide)
{
    return (slide.kernel - 1) * slide.dilation + 1;
}

/* The place that TAP of the kernel reads at STOP, or -1 if that is padding. */
static inline int64_t dpt_slide_place(dpt_slide slide, int64_t stop, int64_t tap)
{
    int64_t place = stop * slide.stride + tap * slide.dilation - slide.before;
    return place >= 0 && place < slide.size ? place : -1;
}

/* The list NAME, which must have COUNT integers from LEAST to MOST. If it is absent, each is LEAST. */
const int64_t *dpt_onnx_sizes(dpt_onnx_node *node, const char *name, int count, int64_t least, int64_t most);
/* The same for one that must be given. */
const int64_t *dpt_onnx_given_sizes(dpt_onnx_node *node, const char *name, int count, int64_t least, int64_t most);
/* The node's `axes`, in their order, as the dims of a shape. By default, all those of X. */
dpt_shape dpt_onnx_listed_axes(dpt_onnx_node *node, const dpt_term *x);
/* The node's strides, dilations and pads, for RANK axes. Sizes and stops are left to the caller. */
dpt_slides dpt_onnx_slides(dpt_onnx_node *node, int rank, const int64_t *kernel);
/* Makes the node's window slide over SIZES, padded as auto_pad says. With ROUNDS_UP, a last stop may overhang. */
dpt_slides dpt_onnx_slides_over(dpt_onnx_node *node, int rank, const int64_t *kernel, const int64_t *sizes,
                                bool rounds_up);
/* Shares TOTAL between the two ends. The odd one goes after if IS_UPPER, as does a TOTAL below 0. */
void dpt_slide_share_padding(dpt_slide *slide, int64_t total, bool is_upper);
/* The window of a layer of the plan. */
dpt_attrs dpt_window_attrs(dpt_arena *arena, dpt_slide down, dpt_slide across);

/* The last two axes of X, or a line and its last one, behind ROWS and whatever is left. */
dpt_term *dpt_as_planes(dpt_term *x, int64_t rows);
/* As dpt_take, at PLACES, which have SHAPE. Where one is -1, the result is FILLER. */
dpt_term *dpt_take_or_fill(dpt_term *x, int axis, dpt_shape shape, double *places, double filler);
/* Replaces AXIS by two, [stops, kernel]. Padding is FILLER. */
dpt_term *dpt_unfold(dpt_term *x, int axis, dpt_slide slide, double filler);
/* The reverse, for one axis that holds [kernel, stops]: each place is the sum of the taps that read it. */
dpt_term *dpt_fold(dpt_term *x, int axis, dpt_slide slide);

#endif
