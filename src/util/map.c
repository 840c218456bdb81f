#include "util/map.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "util/checked.h"

struct map_slot {
    const void *key;
    void *value;
    uint32_t length;
    uint32_t hash;
};

static uint64_t secret[2];

static void choose_secret(void)
{
    if (getrandom(secret, sizeof secret, GRND_NONBLOCK) != (ssize_t)sizeof secret) {
        secret[0] = (uint64_t)time(NULL);
        secret[1] = (uintptr_t)secret;
    }
}

static uint64_t rotate(uint64_t value, unsigned bits)
{
    return value << bits | value >> (64 - bits);
}

static void sip_round(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static void sip_absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

/* SipHash-1-3. OpenSSL's allocates for each call, which a table lookup cannot afford. */
uint64_t hash_bytes(const void *bytes, size_t length)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, choose_secret);
    uint64_t v[4] = {secret[0] ^ 0x736f6d6570736575, secret[1] ^ 0x646f72616e646f6d,
                     secret[0] ^ 0x6c7967656e657261, secret[1] ^ 0x7465646279746573};
    const uint8_t *at = bytes;
    uint64_t last = (uint64_t)length << 56;

    for (; length >= 8; length -= 8, at += 8)
        sip_absorb(v, load_le64(at));
    for (size_t i = 0; i < length; i++)
        last |= (uint64_t)at[i] << (8 * i);
    sip_absorb(v, last);
    v[2] ^= 0xff;
    for (int i = 0; i < 3; i++)
        sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

/* The slot that holds the key, or the empty one where it belongs. */
static struct map_slot *probe(const struct map *map, const void *key, size_t length, uint32_t hash)
{
    for (size_t i = hash;; i++) {
        struct map_slot *slot = &map->slots[i & (map->capacity - 1)];

        if (!slot->value || (slot->hash == hash && slot->length == length &&
                             (length == 0 || memcmp(slot->key, key, length) == 0)))
            return slot;
    }
}

static bool grow(struct map *map)
{
    struct map bigger = {.count = map->count, .capacity = map->capacity ? map->capacity * 2 : 16};

    bigger.slots = calloc(bigger.capacity, sizeof *bigger.slots);
    if (!bigger.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct map_slot *slot = &map->slots[i];

        if (slot->value)
            *probe(&bigger, slot->key, slot->length, slot->hash) = *slot;
    }
    free(map->slots);
    *map = bigger;
    return true;
}

void *map_get(const struct map *map, const void *key, size_t length)
{
    return map->count ? probe(map, key, length, (uint32_t)hash_bytes(key, length))->value : NULL;
}

bool map_put(struct map *map, const void *key, size_t length, void *value)
{
    if (length > UINT32_MAX || (map->count * 4 >= map->capacity * 3 && !grow(map)))
        return false;
    uint32_t hash = (uint32_t)hash_bytes(key, length);
    struct map_slot *slot = probe(map, key, length, hash);

    map->count += !slot->value;
    *slot = (struct map_slot){key, value, (uint32_t)length, hash};
    return true;
}

void *map_find(const struct map *map, const char *key)
{
    return map_get(map, key, strlen(key));
}

bool map_add(struct map *map, const char *key, void *value)
{
    return map_put(map, key, strlen(key), value);
}

void map_remove(struct map *map, const void *key, size_t length)
{
    struct map_slot *slot =
        map->count ? probe(map, key, length, (uint32_t)hash_bytes(key, length)) : NULL;

    if (!slot || !slot->value)
        return;
    size_t mask = map->capacity - 1, hole = (size_t)(slot - map->slots);
    /* Later entries of the run move up, unless that would put one before its own slot. */
    for (size_t i = (hole + 1) & mask; map->slots[i].value; i = (i + 1) & mask) {
        if (((i - map->slots[i].hash) & mask) >= ((i - hole) & mask)) {
            map->slots[hole] = map->slots[i];
            hole = i;
        }
    }
    map->slots[hole] = (struct map_slot){0};
    map->count--;
}

void map_drop(struct map *map, const char *key)
{
    map_remove(map, key, strlen(key));
}

void *map_next(const struct map *map, size_t *position)
{
    while (*position < map->capacity) {
        void *value = map->slots[(*position)++].value;

        if (value)
            return value;
    }
    return NULL;
}

void map_free(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}
