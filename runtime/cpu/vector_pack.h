/* Packs the operands of products, a square of registers at a time. */
#ifndef DPT_RUNTIME_CPU_VECTOR_PACK_H
#define DPT_RUNTIME_CPU_VECTOR_PACK_H

#include "runtime/cpu/vector_product.h"

/* Exchanges one bit of each element's row with that of its column. */
#define UPPER_LANE(bit, i) ((i) & (bit) ? LANES + (i) - (bit) : (i))
#define LOWER_LANE(bit, i) ((i) & (bit) ? LANES + (i) : (i) + (bit))
#define EXCHANGE(rows, bit)                                                                                            \
    UNROLLED                                                                                                           \
    for (int pair = 0; pair < LANES / 2; pair++) {                                                                     \
        vector *upper = (rows) + pair + (pair & -(bit)), x = upper[0], y = upper[bit];                                 \
        upper[0] = SHUFFLE(x, y, EACH_LANE(UPPER_LANE, bit));                                                          \
        upper[bit] = SHUFFLE(x, y, EACH_LANE(LOWER_LANE, bit));                                                        \
    }

INLINE void transpose(vector rows[LANES])
{
    EXCHANGE(rows, 1)
    EXCHANGE(rows, 2)
    EXCHANGE(rows, 4)
#if LANES == 16
    EXCHANGE(rows, 8)
#endif
}

/* One vector of FORM. The source's next row is ROW_BYTES further. */
INLINE void read_as(dpt_form form, bool is_narrow, vector *to, const char *from, int64_t row_bytes)
{
    const vector *floats = (const vector *)from;
    if (form == DPT_AS_ROW_PAIR) {
        narrow_vector first, second;
        if (is_narrow) {
            first = *(const narrow_vector *)from;
            second = *(const narrow_vector *)(from + row_bytes);
        } else {
            narrow_natively(&first, floats);
            narrow_natively(&second, (const vector *)(from + row_bytes));
        }
        words low, high;
        extend(&low, &first);
        extend(&high, &second);
        *to = (vector)(low | high << 16);
    } else if (form == DPT_AS_COLUMN_PAIR && !is_narrow) {
        narrow_two_natively(to, floats);
    } else if (form != DPT_AS_COLUMN_PAIR && is_narrow) {
        widen(to, (const uint16_t *)from);
    } else {
        *to = *floats;
        if (form == DPT_AS_ROUNDED)
            round_to_bf16(to);
    }
}

/* Copies what there is of a square to ROOM, among zeros. */
TARGET __attribute__((noinline)) static void fill_up(vector room[2 * LANES], int64_t room_row_bytes, const char *from,
                                                     int64_t row_bytes, int64_t rows, int64_t size_bytes)
{
    memset(room, 0, sizeof(vector[2 * LANES]));
    for (int64_t i = 0; i < rows; i++)
        memcpy((char *)room + i * room_row_bytes, from + i * row_bytes, (size_t)size_bytes);
}

INLINE void pack_square(dpt_form form, bool is_narrow, const dpt_pack *p, float *to, const char *from,
                        int64_t row_bytes)
{
    vector square[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i++, from += form == DPT_AS_ROW_PAIR ? 2 * row_bytes : row_bytes) {
        HOLD(from);
        read_as(form, is_narrow, &square[i], from, row_bytes);
    }
    if (p->transposes)
        transpose(square);
    UNROLLED
    for (int i = 0; i < LANES; i++, to += p->to_row) {
        HOLD(to);
        *(vector *)to = square[i];
    }
}

SPECIALISED void pack_as(dpt_form form, bool is_narrow, dpt_pack p)
{
    const int64_t size = is_narrow ? 2 : 4, height = form == DPT_AS_ROW_PAIR ? 2 * LANES : LANES;
    const int64_t width = form == DPT_AS_COLUMN_PAIR ? 2 * LANES : LANES;
    vector room[2 * LANES];
    for (int64_t i = 0; i * height < p.from.rows; i++) {
        for (int64_t j = 0; j * width < p.from.columns; j++) {
            int64_t rows = p.from.rows - i * height, columns = p.from.columns - j * width;
            int64_t row_bytes = p.from.row * size, down = p.transposes ? j : i, across = p.transposes ? i : j;
            const char *from = (const char *)p.from.first + i * height * row_bytes + j * width * size;
            if (rows < height || columns < width) {
                fill_up(room, width * size, from, row_bytes, dpt_least(rows, height), dpt_least(columns, width) * size);
                from = (const char *)room;
                row_bytes = width * size;
            }
            float *to = p.to + down * LANES * p.to_row + across / 2 * p.to_panel + across % 2 * LANES;
            pack_square(form, is_narrow, &p, to, from, row_bytes);
        }
    }
}

INLINE void pack_either(dpt_form form, const dpt_pack *p)
{
    if (p->from.is_narrow)
        pack_as(form, true, *p);
    else
        pack_as(form, false, *p);
}

TARGET static void pack(const dpt_pack *p)
{
    if (HAS_PAIRS && p->form == DPT_AS_COLUMN_PAIR)
        pack_either(DPT_AS_COLUMN_PAIR, p);
    else if (HAS_PAIRS && p->form == DPT_AS_ROW_PAIR)
        pack_either(DPT_AS_ROW_PAIR, p);
    else if (p->form == DPT_AS_ROUNDED && !p->from.is_narrow)
        pack_as(DPT_AS_ROUNDED, false, *p);
    else
        pack_either(DPT_AS_FLOAT, p);
}

#endif
