/* GridSample and AffineGrid. A grid's coordinates run from -1 to 1, and list the last spatial axis first. */
#include "compiler/onnx/ops/windows.h"

enum { MAX_TAPS = 4 };

typedef struct {
    const char *mode, *padding;
    bool aligns_corners;
} sampling;

/* The pixels that the points of a grid read along one axis, and how much of each. */
typedef struct {
    int count;
    dpt_term *places[MAX_TAPS], *weights[MAX_TAPS];
} taps;

static dpt_term *plus(dpt_term *x, double number)
{
    return dpt_add(x, dpt_scalar(x, number));
}

static dpt_term *clipped(dpt_term *at, double size)
{
    return dpt_apply("clip", at, dpt_scalar(at, 0), dpt_scalar(at, size - 1));
}

/* Moves a coordinate into the image, unless what lies outside is zeros. */
static dpt_term *brought_inside(sampling how, dpt_term *at, double size)
{
    if (dpt_equal(how.padding, "zeros"))
        return at;
    double low = how.aligns_corners ? 0 : -0.5, span = size - how.aligns_corners;
    if (dpt_equal(how.padding, "reflection") && span > 0) {
        dpt_term *phase = dpt_apply("mod", plus(at, -low), dpt_scalar(at, 2 * span), NULL);
        at = dpt_sub(dpt_scalar(at, low + span), dpt_apply("abs", plus(phase, -span), NULL, NULL));
    }
    return clipped(at, size);
}

/* The weight of a pixel at DISTANCE, which is up to 1 if IS_NEAR, and else from 1 to 2. */
static dpt_term *cubic_weight(dpt_term *distance, bool is_near)
{
    static const double far[] = {-0.75, 3.75, -6, 3}, near[] = {1.25, -2.25, 0, 1};
    const double *factors = is_near ? near : far;
    dpt_term *weight = dpt_scalar(distance, factors[0]);
    for (size_t i = 1; i < DPT_COUNT(near); i++)
        weight = plus(dpt_mul(weight, distance), factors[i]);
    return weight;
}

static taps taps_along(sampling how, dpt_term *coordinate, double size)
{
    bool is_cubic = dpt_has_word("cubic bicubic", how.mode), is_nearest = dpt_equal(how.mode, "nearest");
    dpt_term *at = plus(dpt_scale(plus(coordinate, 1), (size - how.aligns_corners) / 2), how.aligns_corners ? 0 : -0.5);
    at = is_cubic ? at : brought_inside(how, at, size);
    dpt_term *base = dpt_apply(is_nearest ? "round" : "floor", at, NULL, NULL), *one = dpt_scalar(at, 1);
    taps result = {is_cubic ? 4 : is_nearest ? 1 : 2};
    for (int i = 0; i < result.count; i++) {
        int offset = i - is_cubic;
        dpt_term *place = plus(base, offset), *distance = offset > 0 ? dpt_sub(place, at) : dpt_sub(at, place);
        dpt_term *weight = is_cubic     ? cubic_weight(distance, i == 1 || i == 2)
                           : is_nearest ? one
                                        : dpt_sub(one, distance);
        place = is_cubic ? brought_inside(how, place, size) : place;
        dpt_term *is_inside = dpt_apply("equal", place, clipped(place, size), NULL), *zero = dpt_scalar(at, 0);
        result.places[i] = dpt_convert(dpt_apply("where", is_inside, place, zero), DPT_INTEGER);
        result.weights[i] = dpt_apply("where", is_inside, weight, zero);
    }
    return result;
}

/* Sums over the taps of AXIS and those behind it. PLACE is what the earlier axes chose, or NULL. */
static dpt_term *sample(dpt_term *pixels, const dpt_shape *image, const taps *along, int axis, dpt_term *place)
{
    if (axis == image->rank)
        return dpt_gather(pixels, place);
    dpt_term *start = place ? dpt_mul(place, dpt_scalar(place, (double)image->dims[axis])) : NULL, *sum = NULL;
    for (int i = 0; i < along->count; i++) {
        dpt_term *next = start ? dpt_add(start, along->places[i]) : along->places[i];
        dpt_term *part = dpt_mul(sample(pixels, image, along + 1, axis + 1, next), along->weights[i]);
        sum = sum ? dpt_add(sum, part) : part;
    }
    return sum;
}

static dpt_term *import_grid_sample(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_ranked(node, "X", 3, 2 + DPT_MAX_SPATIAL);
    dpt_term *grid = dpt_onnx_ranked(node, "grid", x->shape.rank, x->shape.rank);
    sampling how = {dpt_onnx_choice(node, "mode", "linear nearest cubic bilinear bicubic"),
                    dpt_onnx_choice(node, "padding_mode", "zeros border reflection"),
                    dpt_onnx_int(node, "align_corners", 0)};
    int rank = x->shape.rank - 2;
    int64_t rows = x->shape.dims[0], channels = x->shape.dims[1];
    dpt_shape shape = grid->shape;
    if (!dpt_size(x) || shape.dims[0] != rows || shape.dims[rank + 1] != rank)
        dpt_fail(node->algebra, "a grid of %s does not suit an input of %s; check --input", dpt_shape_text(&shape).text,
                 dpt_shape_text(&x->shape).text);
    grid = dpt_reshape(dpt_convert(grid, DPT_REAL), DPT_SHAPE(rows, -1, rank));
    taps along[DPT_MAX_SPATIAL] = {0};
    for (int i = 0; i < rank; i++)
        along[i] = taps_along(how, dpt_slice(grid, 2, rank - 1 - i, 1, 1), (double)x->shape.dims[2 + i]);
    dpt_term *pixels = dpt_move_axis(dpt_reshape(dpt_convert(x, DPT_REAL), DPT_SHAPE(rows, channels, -1)), 1, 2);
    shape.dims[rank + 1] = channels;
    return dpt_convert(dpt_move_axis(dpt_reshape(sample(pixels, &x->shape, along, 2, NULL), shape), -1, 1), x->domain);
}

static dpt_term *import_affine_grid(dpt_onnx_node *node)
{
    dpt_term *theta = dpt_onnx_ranked(node, "theta", 3, 3);
    int rank = theta->shape.dims[1] == 3 ? 3 : 2;
    const int64_t *sizes = dpt_onnx_given_sizes(node, "size", 2 + rank, 1, DPT_MAX_ELEMENTS);
    bool aligns_corners = dpt_onnx_int(node, "align_corners", 0);
    if (!dpt_shape_equal(&theta->shape, &DPT_SHAPE(sizes[0], rank, rank + 1)))
        dpt_fail(node->algebra, "a theta of %s does not suit its 'size'; check --input",
                 dpt_shape_text(&theta->shape).text);
    for (int i = 0; i < rank; i++)
        theta = dpt_unsqueeze(theta, 1);
    dpt_term *grid = dpt_squeeze(dpt_slice(theta, -1, rank, 1, 1), -1);
    for (int i = 0; i < rank; i++) {
        int64_t size = sizes[2 + i];
        dpt_shape shape = {rank - i + 1, {size, 1, 1, 1}};
        double *steps = dpt_new_numbers(node->algebra, shape);
        for (int64_t at = 0; at < size; at++)
            steps[at] = size == 1 ? 0 : (double)(2 * at + 1 - size) / (double)(size - aligns_corners);
        dpt_term *factors = dpt_squeeze(dpt_slice(theta, -1, rank - 1 - i, 1, 1), -1);
        grid = dpt_add(grid, dpt_mul(factors, dpt_constant(node->algebra, DPT_REAL, shape, steps)));
    }
    return grid;
}

const dpt_onnx_op dpt_onnx_grid_ops[] = {
    {"AffineGrid", import_affine_grid, "theta size"},
    {"GridSample", import_grid_sample, "X grid"},
    {0},
};
