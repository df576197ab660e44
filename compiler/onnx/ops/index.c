/* Ops that read or write by index. Most see their data as the table [outer, place, inner] that dpt_gather takes. */
#include "compiler/onnx/ops/operands.h"

/* Floats count exactly up to here. */
enum { MOST_UPDATES = 1 << 24 };

/* X with three axes: those before FIRST, those from there to below END, and the rest. */
static dpt_term *as_table(dpt_term *x, int first, int end)
{
    const dpt_shape *shape = &x->shape;
    return dpt_reshape(x, DPT_SHAPE(dpt_shape_span(shape, 0, first), dpt_shape_span(shape, first, end),
                                    dpt_shape_span(shape, end, shape->rank)));
}

/* INDEX as places among COUNT, from 0. One that is outside them is an error. */
static dpt_term *from_start(dpt_term *index, int64_t count)
{
    return dpt_take(dpt_count_up(index->algebra, count), 0, index);
}

/* ---- Writing into a table */

/* Along axis 1, what lies DISTANCE places before each element of X, or after it if that is negative; else -1. */
static dpt_term *neighbours(dpt_term *x, int64_t distance)
{
    return dpt_pad(x, 1, distance, -distance, dpt_scalar(x, -1));
}

/* Each of UPDATES, combined by FUNCTION with all before it that have the same of the sorted PLACES. */
static dpt_term *combine_runs(const char *function, dpt_term *updates, dpt_term *places)
{
    for (int64_t distance = 1; distance < places->shape.dims[1]; distance *= 2) {
        dpt_term *is_same = dpt_apply("equal", places, neighbours(places, distance), NULL);
        updates =
            dpt_apply("where", is_same, dpt_apply(function, updates, neighbours(updates, distance), NULL), updates);
    }
    return updates;
}

/* For each of COUNT places, which of the SOURCES goes with its last mention in the sorted PLACES; else -1. */
static dpt_term *last_sources(dpt_term *places, dpt_term *sources, int64_t count)
{
    dpt_term *is_last = dpt_convert(dpt_apply("differ", places, neighbours(places, -1), NULL), DPT_REAL);
    dpt_term *marks = dpt_mul(is_last, dpt_convert(dpt_add(sources, dpt_scalar(sources, 1)), DPT_REAL));
    dpt_term *zeros = dpt_expand(dpt_scalar(marks, 0), DPT_SHAPE(places->shape.dims[0], count, places->shape.dims[2]));
    return dpt_convert(dpt_sub(dpt_scatter_add(zeros, places, marks), dpt_scalar(marks, 1)), DPT_INTEGER);
}

/* The same for a known INDEX, in any order, whose own places are the sources. */
static dpt_term *inverted(dpt_term *index, int64_t count)
{
    const int64_t *dims = index->shape.dims;
    const double *places = dpt_known_numbers(index, "indices");
    dpt_shape shape = DPT_SHAPE(dims[0], count, dims[2]);
    double *sources = dpt_new_numbers(index->algebra, shape);
    for (int64_t i = 0, size = dpt_shape_count(&shape); i < size; i++)
        sources[i] = -1;
    for (int64_t outer = 0; outer < dims[0]; outer++)
        for (int64_t source = 0; source < dims[1]; source++)
            for (int64_t inner = 0; inner < dims[2]; inner++)
                sources[(outer * count + (int64_t)*places++) * dims[2] + inner] = (double)source;
    return dpt_constant(index->algebra, DPT_INTEGER, shape, sources);
}

/* TABLE with the UPDATES that SOURCES name, which replace its elements, or are combined with them by FUNCTION. */
static dpt_term *overwrite(dpt_term *table, dpt_term *updates, dpt_term *sources, const char *function)
{
    dpt_term *written = dpt_gather(updates, sources);
    return dpt_apply("where", dpt_apply("less", sources, dpt_scalar(sources, 0), NULL), table,
                     function ? dpt_apply(function, table, written, NULL) : written);
}

/* TABLE with UPDATES put where dpt_gather would read them. REDUCTION combines all that meet in a place; with "none" the
 * last stays. A sorted index brings those together, and then each place can gather its own. */
static dpt_term *scatter(dpt_term *table, dpt_term *index, dpt_term *updates, const char *reduction)
{
    int64_t count = index->shape.dims[1];
    if (updates->domain != table->domain)
        dpt_fail(table->algebra, "its data and its updates differ in type; export the model again");
    if (!dpt_size(updates))
        return table;
    if (dpt_equal(reduction, "add") && table->domain == DPT_REAL)
        return dpt_add(table, dpt_scatter_add(table, index, updates));
    int64_t room = table->shape.dims[1];
    bool replaces = dpt_equal(reduction, "none");
    index = from_start(index, room);
    if (replaces && dpt_is_known(index))
        return overwrite(table, updates, inverted(index, room), NULL);
    if (count > MOST_UPDATES)
        dpt_fail(table->algebra, "expected at most %s indices, found %s; lower --batch-size",
                 dpt_number_text(MOST_UPDATES).text, dpt_number_text(count).text);
    dpt_term *order = dpt_top_k(index, 1, count, false), *places = dpt_gather(index, order);
    if (replaces)
        return overwrite(table, updates, last_sources(places, order, room), NULL);
    updates = combine_runs(reduction, dpt_gather(updates, order), places);
    return overwrite(table, updates, last_sources(places, dpt_onnx_places(table->algebra, count, 1), room), reduction);
}

static const char *reduction_of(dpt_onnx_node *node)
{
    return dpt_onnx_choice(node, "reduction", "none add mul max min");
}

/* ---- An index along one axis */

static dpt_term *import_gather(dpt_onnx_node *node)
{
    dpt_term *data = dpt_onnx_input(node, "data");
    return dpt_take(data, dpt_onnx_axis(node, data, 0), dpt_onnx_integral(dpt_onnx_input(node, "indices"), "indices"));
}

/* An index for each element, which off AXIS covers a corner of DATA. */
static dpt_term *element_indices(dpt_onnx_node *node, const dpt_term *data, int axis)
{
    dpt_term *index = dpt_onnx_ranked(node, "indices", data->shape.rank, data->shape.rank);
    for (int i = 0; i < data->shape.rank; i++)
        if (i != axis && index->shape.dims[i] > data->shape.dims[i])
            dpt_fail(node->algebra, "its indices, %s, are longer than its data, %s, along axis %d; check --input",
                     dpt_shape_text(&index->shape).text, dpt_shape_text(&data->shape).text, i);
    return dpt_onnx_integral(index, "indices");
}

static dpt_term *import_gather_elements(dpt_onnx_node *node)
{
    dpt_term *data = dpt_onnx_input(node, "data");
    int axis = dpt_onnx_axis(node, data, 0);
    dpt_term *index = element_indices(node, data, axis);
    for (int i = 0; i < data->shape.rank; i++)
        if (i != axis)
            data = dpt_slice(data, i, 0, index->shape.dims[i], 1);
    return dpt_reshape(dpt_gather(as_table(data, axis, axis + 1), as_table(index, axis, axis + 1)), index->shape);
}

static dpt_term *scatter_elements(dpt_term *data, int axis, dpt_term *index, dpt_term *updates, const char *reduction)
{
    for (int i = 0; i < data->shape.rank; i++) {
        int64_t covered = index->shape.dims[i], rest = data->shape.dims[i] - covered;
        if (i != axis && rest) {
            dpt_term *corner = scatter_elements(dpt_slice(data, i, 0, covered, 1), axis, index, updates, reduction);
            return dpt_concat(DPT_TERMS(corner, dpt_slice(data, i, covered, rest, 1)), i);
        }
    }
    dpt_term *table = scatter(as_table(data, axis, axis + 1), as_table(index, axis, axis + 1),
                              as_table(updates, axis, axis + 1), reduction);
    return dpt_reshape(table, data->shape);
}

static dpt_term *import_scatter_elements(dpt_onnx_node *node)
{
    dpt_term *data = dpt_onnx_input(node, "data");
    int axis = dpt_onnx_axis(node, data, 0);
    dpt_term *index = element_indices(node, data, axis);
    dpt_term *updates = dpt_onnx_shaped(dpt_onnx_input(node, "updates"), "updates", index->shape);
    return scatter_elements(data, axis, index, updates, reduction_of(node));
}

/* ---- Lists of coordinates, along the last axis of the indices */

typedef struct lookup {
    dpt_term *table, *index;
    dpt_shape picked; /* the shape of what the coordinates name */
} lookup;

/* Whether the first of each list of COORDINATES is known to be the number of its own row, of ROWS. */
static bool numbers_the_rows(dpt_term *coordinates, int64_t rows)
{
    const dpt_shape *shape = &coordinates->shape;
    if (!dpt_is_known(coordinates) || shape->rank < 2 || shape->dims[0] != rows || !dpt_size(coordinates))
        return false;
    const double *numbers = dpt_known_numbers(coordinates, "indices");
    int64_t row_size = dpt_shape_stride(shape, 0), depth = shape->dims[shape->rank - 1];
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < row_size; i += depth)
            if (numbers[row * row_size + i] != (double)row)
                return false;
    return true;
}

/* The data and the indices have their first SHARED axes in common. */
static lookup look_up(dpt_onnx_node *node, int64_t shared)
{
    dpt_term *data = dpt_onnx_input(node, "data");
    dpt_term *coordinates = dpt_onnx_integral(dpt_onnx_ranked(node, "indices", 1, DPT_MAX_RANK), "indices");
    int last = coordinates->shape.rank - 1;
    int64_t depth = coordinates->shape.dims[last];
    if (shared < 0 || shared > last || depth > data->shape.rank - shared ||
        memcmp(data->shape.dims, coordinates->shape.dims, (size_t)shared * sizeof(int64_t)) != 0)
        dpt_fail(node->algebra, "its indices, %s, do not suit its data, %s; check --input",
                 dpt_shape_text(&coordinates->shape).text, dpt_shape_text(&data->shape).text);
    int end = (int)(shared + depth), first = (int)shared;
    if (!shared && depth && numbers_the_rows(coordinates, data->shape.dims[0]))
        first = 1; /* so that each row stays on its device */

    dpt_shape lists = coordinates->shape;
    lists.rank = last;
    dpt_term *index = dpt_expand(dpt_scalar(coordinates, 0), lists);
    for (int axis = first; axis < end; axis++) {
        dpt_term *coordinate = dpt_onnx_at(coordinates, last, axis - shared);
        if (end - first > 1)
            coordinate = from_start(coordinate, data->shape.dims[axis]);
        index = axis == first ? coordinate
                              : dpt_add(dpt_mul(index, dpt_scalar(index, (double)data->shape.dims[axis])), coordinate);
    }

    int64_t dims[2 * DPT_MAX_RANK];
    size_t rank = 0;
    for (int axis = 0; axis < last; axis++)
        dims[rank++] = lists.dims[axis];
    for (int axis = end; axis < data->shape.rank; axis++)
        dims[rank++] = data->shape.dims[axis];
    return (lookup){as_table(data, first, end), as_table(index, first, last),
                    dpt_checked_shape(node->algebra, dims, rank)};
}

static dpt_term *import_gather_nd(dpt_onnx_node *node)
{
    lookup found = look_up(node, dpt_onnx_int(node, "batch_dims", 0));
    return dpt_reshape(dpt_gather(found.table, found.index), found.picked);
}

static dpt_term *import_scatter_nd(dpt_onnx_node *node)
{
    lookup found = look_up(node, 0);
    dpt_shape shape = found.table->shape;
    shape.dims[1] = found.index->shape.dims[1];
    dpt_term *updates = dpt_reshape(dpt_onnx_shaped(dpt_onnx_input(node, "updates"), "updates", found.picked), shape);
    return dpt_reshape(scatter(found.table, found.index, updates, reduction_of(node)),
                       dpt_onnx_input(node, "data")->shape);
}

/* ---- Indices that follow a rule */

static dpt_term *import_tensor_scatter(dpt_onnx_node *node)
{
    dpt_term *cache = dpt_onnx_ranked(node, "past_cache", 2, DPT_MAX_RANK);
    dpt_term *update = dpt_onnx_ranked(node, "update", cache->shape.rank, cache->shape.rank);
    int axis = dpt_onnx_axis(node, cache, -2);
    if (!axis)
        dpt_fail(node->algebra, "its axis cannot be 0, which is the batch; export the model again");
    dpt_shape shape = cache->shape;
    int64_t rows = shape.dims[0], room = shape.dims[axis], length = update->shape.dims[axis];
    shape.dims[axis] = length < room ? length : room;
    dpt_onnx_shaped(update, "update", shape);

    dpt_term *index = dpt_count_up(node->algebra, length);
    dpt_term *starts = dpt_onnx_optional_shaped(node, "write_indices", DPT_SHAPE(rows));
    if (starts)
        index = dpt_add(dpt_reshape(dpt_onnx_integral(starts, "write_indices"), DPT_SHAPE(rows, 1, 1)), index);
    if (dpt_equal(dpt_onnx_choice(node, "mode", "linear circular"), "circular"))
        index = dpt_apply("mod", index, dpt_scalar(index, (double)room), NULL);
    index = as_table(dpt_expand(index, DPT_SHAPE(rows, dpt_shape_span(&shape, 1, axis), length)), 2, 3);
    return dpt_reshape(scatter(as_table(cache, axis, axis + 1), index, as_table(update, axis, axis + 1), "none"),
                       cache->shape);
}

static dpt_term *import_reverse_sequence(dpt_onnx_node *node)
{
    int64_t batch_axis = dpt_onnx_int(node, "batch_axis", 1), time_axis = dpt_onnx_int(node, "time_axis", 0);
    if ((batch_axis != 0 && batch_axis != 1) || time_axis != 1 - batch_axis)
        dpt_fail(node->algebra,
                 "expected 0 and 1, in either order, as batch_axis and time_axis; export the model again");
    dpt_term *x = dpt_move_axis(dpt_onnx_ranked(node, "input", 2, DPT_MAX_RANK), (int)batch_axis, 0);
    dpt_term *lengths = dpt_onnx_integral(dpt_onnx_input(node, "sequence_lens"), "sequence_lens");
    lengths = as_table(dpt_onnx_shaped(lengths, "sequence_lens", DPT_SHAPE(x->shape.dims[0])), 1, 1);
    dpt_term *steps = dpt_onnx_places(node->algebra, x->shape.dims[1], 1);
    dpt_term *mirrored = dpt_sub(lengths, dpt_add(steps, dpt_scalar(steps, 1)));
    dpt_term *index = dpt_apply("where", dpt_apply("less", steps, lengths, NULL), mirrored, steps);
    return dpt_move_axis(dpt_reshape(dpt_gather(as_table(x, 1, 2), index), x->shape), 0, (int)batch_axis);
}

static dpt_term *import_one_hot(dpt_onnx_node *node)
{
    dpt_term *index = dpt_convert(dpt_onnx_input(node, "indices"), DPT_INTEGER);
    dpt_term *values = dpt_onnx_shaped(dpt_onnx_input(node, "values"), "values", DPT_SHAPE(2));
    double depth = dpt_known_number(dpt_convert(dpt_onnx_input(node, "depth"), DPT_INTEGER), "depth");
    if (!(depth >= 1 && depth <= (double)DPT_MAX_ELEMENTS))
        dpt_fail(node->algebra, "the depth %g is out of range; export the model again", depth);
    int rank = index->shape.rank, axis = dpt_axis(node->algebra, dpt_onnx_int(node, "axis", -1), rank + 1);
    if (node->opset >= 11)
        index = dpt_apply("where", dpt_apply("less", index, dpt_scalar(index, 0), NULL),
                          dpt_add(index, dpt_scalar(index, depth)), index);
    dpt_term *classes = dpt_onnx_places(node->algebra, (int64_t)depth, rank - axis);
    return dpt_apply("where", dpt_apply("equal", dpt_unsqueeze(index, axis), classes, NULL), dpt_onnx_at(values, 0, 1),
                     dpt_onnx_at(values, 0, 0));
}

static dpt_term *import_trilu(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_ranked(node, "input", 2, DPT_MAX_RANK), *k = dpt_onnx_optional(node, "k");
    dpt_term *diagonal = dpt_onnx_places(node->algebra, x->shape.dims[x->shape.rank - 2], 1);
    dpt_term *columns = dpt_count_up(node->algebra, x->shape.dims[x->shape.rank - 1]);
    if (k)
        diagonal = dpt_add(diagonal, dpt_reshape(dpt_onnx_integral(k, "k"), DPT_SCALAR));
    dpt_term *is_kept = dpt_onnx_int(node, "upper", 1) ? dpt_apply("at_most", diagonal, columns, NULL)
                                                       : dpt_apply("at_most", columns, diagonal, NULL);
    return dpt_apply("where", is_kept, x, dpt_scalar(x, 0));
}

/* ---- Ops whose shape follows from the numbers in an input */

/* Where the input NAME is not 0, if its elements are laid in one line. */
static dpt_term *nonzero_places(dpt_onnx_node *node, const char *name)
{
    dpt_term *x = dpt_onnx_input(node, name);
    if (!dpt_is_known(x))
        dpt_fail(node->algebra, "the shape of its output depends on the data, and dpt fixes all shapes ahead; "
                                "use a mask, as torch.where does, and export the model again");
    const double *numbers = dpt_known_numbers(x, name);
    double *places = dpt_new_numbers(node->algebra, x->shape);
    int64_t count = 0, size = dpt_size(x);
    for (int64_t i = 0; i < size; i++)
        if (numbers[i] != 0)
            places[count++] = (double)i;
    return dpt_constant(node->algebra, DPT_INTEGER, DPT_SHAPE(count), places);
}

static dpt_term *import_compress(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "input");
    if (!dpt_onnx_attr(node, "axis"))
        x = dpt_reshape(x, DPT_SHAPE(dpt_size(x)));
    return dpt_take(x, dpt_onnx_axis(node, x, 0), nonzero_places(node, "condition"));
}

static dpt_term *import_non_zero(dpt_onnx_node *node)
{
    const dpt_shape *shape = &dpt_onnx_input(node, "X")->shape;
    dpt_term *places = nonzero_places(node, "X");
    int64_t count = dpt_size(places);
    double *coordinates = dpt_new_numbers(node->algebra, DPT_SHAPE(shape->rank, count));
    dpt_ints flat = dpt_known_integers(places, "X");
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t stride = dpt_shape_stride(shape, axis);
        for (int64_t i = 0; i < count; i++)
            coordinates[axis * count + i] = (double)(flat.items[i] / stride % shape->dims[axis]);
    }
    return dpt_constant(node->algebra, DPT_INTEGER, DPT_SHAPE(shape->rank, count), coordinates);
}

const dpt_onnx_op dpt_onnx_index_ops[] = {
    {"Compress", import_compress, .inputs = "input condition"},
    {"Gather", import_gather, .inputs = "data indices"},
    {"GatherElements", import_gather_elements, .inputs = "data indices"},
    {"GatherND", import_gather_nd, .inputs = "data indices"},
    {"NonZero", import_non_zero, .inputs = "X"},
    {"OneHot", import_one_hot, .inputs = "indices depth values"},
    {"ReverseSequence", import_reverse_sequence, .inputs = "input sequence_lens"},
    {"Scatter", import_scatter_elements, .inputs = "data indices updates"},
    {"ScatterElements", import_scatter_elements, .inputs = "data indices updates"},
    {"ScatterND", import_scatter_nd, .inputs = "data indices updates"},
    {"TensorScatter", import_tensor_scatter, .inputs = "past_cache update write_indices"},
    {"Trilu", import_trilu, .inputs = "input k"},
    {0},
};
