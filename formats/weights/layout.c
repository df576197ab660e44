#include "formats/weights/layout.h"

#include "formats/data/numbers.h"
#include "formats/protobuf/wire.h"

void dpt_layout_add(dpt_layout *layout, dpt_piece piece)
{
    DPT_PUSH(layout->arena, layout->pieces, piece);
    layout->size_bytes += piece.bytes.size;
}

void dpt_layout_add_message(dpt_layout *layout, const void *message)
{
    dpt_layout_add(layout, (dpt_piece){dpt_message_pack(layout->arena, message)});
}

static size_t count_of(const Dpt__State *state)
{
    dpt_shape shape = dpt_plan_shape(state->shape);
    return (size_t)dpt_shape_count(&shape);
}

dpt_piece dpt_layout_state(const dpt_layout *layout, size_t index)
{
    const Dpt__State *state = layout->plan->states[index];
    return (dpt_piece){{NULL, count_of(state) * dpt_type_size((dpt_type)state->type)}, true, index};
}

dpt_open_field dpt_layout_begin_field(dpt_layout *layout, uint32_t number)
{
    dpt_layout_add(layout, (dpt_piece){0});
    return (dpt_open_field){number, layout->pieces.count - 1, layout->size_bytes};
}

void dpt_layout_end_field(dpt_layout *layout, dpt_open_field field)
{
    uint8_t *head = dpt_arena_alloc(layout->arena, DPT_WIRE_HEAD_BYTES, 1);
    size_t size = dpt_wire_head(field.number, DPT_WIRE_BYTES, layout->size_bytes - field.start, head);
    layout->pieces.items[field.piece].bytes = (dpt_bytes){head, size};
    layout->size_bytes += size;
}

void dpt_layout_add_field(dpt_layout *layout, uint32_t number, dpt_piece piece)
{
    dpt_open_field field = dpt_layout_begin_field(layout, number);
    dpt_layout_add(layout, piece);
    dpt_layout_end_field(layout, field);
}

dpt_status dpt_layout_find_initializers(const dpt_layout *layout, const Onnx__ModelProto *model, dpt_map *out_pieces)
{
    dpt_map tensors = {0};
    for (size_t i = 0; i < model->graph->n_initializer; i++)
        dpt_map_set(layout->arena, &tensors, model->graph->initializer[i]->name, model->graph->initializer[i]);
    for (size_t s = 0; s < layout->plan->n_states; s++) {
        const Dpt__State *state = layout->plan->states[s];
        for (size_t i = 0; i < state->n_initializers; i++) {
            const Dpt__Initializer *held = state->initializers[i];
            const Onnx__TensorProto *tensor = dpt_map_get(&tensors, held->name);
            if (!tensor || !dpt_onnx_is_real(tensor->data_type) || (size_t)dpt_onnx_count(tensor) != count_of(state))
                return dpt_error("this plan's model has no place for '%s'; compile it again", held->name);
            size_t size = count_of(state) * dpt_onnx_type_size(tensor->data_type);
            dpt_piece piece = {{NULL, size}, true, s, tensor, held->is_transposed};
            dpt_map_set(layout->arena, out_pieces, held->name, dpt_arena_copy(layout->arena, &piece, sizeof piece));
        }
    }
    return DPT_OK;
}

static dpt_status merge_adapter(const dpt_layout *layout, const Dpt__State *state, dpt_arena *arena, float *weight)
{
    const dpt_state_reader *reader = layout->reader;
    void *left, *right;
    DPT_TRY(reader->copy(reader->source, state->adapter->left, arena, &left));
    DPT_TRY(reader->copy(reader->source, state->adapter->right, arena, &right));
    const int64_t *left_dims = layout->plan->states[state->adapter->left]->shape->dims;
    size_t rows = (size_t)left_dims[0], rank = (size_t)left_dims[1], columns = count_of(state) / rows;
    float *change = DPT_NEW(arena, float, columns);
    for (size_t row = 0; row < rows; row++) {
        memset(change, 0, columns * sizeof *change);
        for (size_t k = 0; k < rank; k++) {
            float factor = ((const float *)left)[row * rank + k];
#pragma omp simd
            for (size_t column = 0; column < columns; column++)
                change[column] += factor * ((const float *)right)[k * columns + column];
        }
        for (size_t column = 0; column < columns; column++)
            weight[row * columns + column] += state->adapter->scale * change[column];
    }
    return DPT_OK;
}

static dpt_status write_state(const dpt_layout *layout, const dpt_piece *piece, dpt_arena *arena, FILE *stream)
{
    const Dpt__State *state = layout->plan->states[piece->state];
    void *values;
    DPT_TRY(layout->reader->copy(layout->reader->source, piece->state, arena, &values));
    if (state->adapter)
        DPT_TRY(merge_adapter(layout, state, arena, values));
    if (piece->is_transposed)
        values = dpt_floats_transposed(arena, values, (size_t)state->shape->dims[0], (size_t)state->shape->dims[1]);
    fwrite(piece->stored_as ? dpt_onnx_encode(arena, piece->stored_as, values) : values, 1, piece->bytes.size, stream);
    return DPT_OK;
}

dpt_status dpt_layout_write(const dpt_layout *layout, const char *path)
{
    dpt_writer writer;
    DPT_TRY(dpt_writer_open(path, &writer));
    dpt_status status = DPT_OK;
    for (size_t i = 0; i < layout->pieces.count && !status && !ferror(writer.stream); i++) {
        const dpt_piece *piece = &layout->pieces.items[i];
        dpt_arena arena = {0};
        if (piece->is_state)
            status = write_state(layout, piece, &arena, writer.stream);
        else if (piece->bytes.size)
            fwrite(piece->bytes.data, 1, piece->bytes.size, writer.stream);
        dpt_arena_free(&arena);
    }
    return dpt_writer_close(&writer, status);
}
