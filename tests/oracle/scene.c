#include "tests/oracle/scene.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/oracle/pages.h"

struct buffer {
    struct buffer *next;
    uint8_t *mapping, *data;
    size_t mapped_bytes, bytes;
};

/* SplitMix64. */
uint64_t random_bits(struct scene *scene) {
    uint64_t bits = scene->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* Four uniform draws are normal enough, and quick under emulation. */
float random_normal(struct scene *scene) {
    const uint64_t bits = random_bits(scene);
    int32_t sum = -2 * UINT16_MAX;
    for (int shift = 0; shift < 64; shift += 16) sum += (uint16_t)(bits >> shift);
    return (float)sum * (1.7320508f / 65536);
}

int64_t choose(struct scene *scene, int64_t low, int64_t high) {
    const uint64_t choices = (uint64_t)(high - low) + 1;
    uint64_t bits = scene->script_bytes ? 0 : random_bits(scene);
    for (uint64_t rest = choices - 1; rest && scene->script_bytes; rest >>= 8) {
        bits = bits << 8 | *scene->script++;
        scene->script_bytes--;
    }
    return low + (int64_t)(bits % choices);
}

bool one_in(struct scene *scene, int64_t odds) {
    return choose(scene, 1, odds) == odds;
}

void *sparse(struct scene *scene, int64_t bytes) {
    const size_t page = page_bytes(), usable = (bytes + page - 1) / page * page;
    uint8_t *mapping = reserve_pages(usable + 2 * page);
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer || !mapping || (usable && !open_pages(mapping + page, usable))) {
        perror("mapping a test buffer");
        abort();
    }
    *buffer = (struct buffer){
        .next = scene->buffers,
        .mapping = mapping,
        .data = mapping + page + (random_bits(scene) % 3 ? usable - bytes : 0),
        .mapped_bytes = usable + 2 * page,
        .bytes = bytes,
    };
    scene->buffers = buffer;
    return buffer->data;
}

void *guarded(struct scene *scene, int64_t bytes) {
    return memset(sparse(scene, bytes), BLANK, bytes);
}

void *guarded_copy(struct scene *scene, const void *source, int64_t bytes) {
    return memcpy(sparse(scene, bytes), source, bytes);
}

bool is_blank(const struct scene *scene, const void *address) {
    const struct buffer *buffer = scene->buffers;
    while ((uintptr_t)address - (uintptr_t)buffer->mapping >= buffer->mapped_bytes)
        buffer = buffer->next;
    for (size_t i = 0; i < buffer->bytes; i++)
        if (buffer->data[i] != BLANK) return false;
    return true;
}

void free_buffers(struct scene *scene) {
    free_buffers_after(scene, NULL);
}

void free_buffers_after(struct scene *scene, const struct buffer *last_kept) {
    while (scene->buffers != last_kept) {
        struct buffer *buffer = scene->buffers;
        scene->buffers = buffer->next;
        release_pages(buffer->mapping, buffer->mapped_bytes);
        free(buffer);
    }
}
