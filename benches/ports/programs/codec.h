/* What dedup does to a chunk: SHA-1, and a small LZ77 coder. */

typedef struct {
    uint32_t words[5];
} Sha1;

static inline uint32_t rotate(uint32_t x, int bits) { return x << bits | x >> (32 - bits); }

static inline void sha1_block(Sha1 *sum, const uint8_t *block) {
    uint32_t w[80], a = sum->words[0], b = sum->words[1], c = sum->words[2], d = sum->words[3], e = sum->words[4];
    memcpy(w, block, 64);
#pragma GCC unroll 80
    for (int i = 0; i < 80; i++) {
        w[i] = i < 16 ? __builtin_bswap32(w[i]) : rotate(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 1);
        uint32_t mixed = i < 20   ? ((b & c) | (~b & d)) + 0x5a827999
                         : i < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                         : i < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc
                                  : (b ^ c ^ d) + 0xca62c1d6;
        uint32_t next = rotate(a, 5) + mixed + e + w[i];
        e = d, d = c, c = rotate(b, 30), b = a, a = next;
    }
    sum->words[0] += a, sum->words[1] += b, sum->words[2] += c, sum->words[3] += d, sum->words[4] += e;
}

static inline Sha1 sha1(const uint8_t *data, long size) {
    Sha1 sum = {{0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}};
    uint8_t tail[128] = {0};
    uint64_t bits = __builtin_bswap64(size * 8);
    for (; size >= 64; data += 64, size -= 64) sha1_block(&sum, data);
    memcpy(tail, data, size);
    tail[size] = 0x80;
    int padded = size < 56 ? 64 : 128;
    memcpy(tail + padded - 8, &bits, 8);
    for (int at = 0; at < padded; at += 64) sha1_block(&sum, tail + at);
    return sum;
}

/* A byte below 128 precedes that many literals. One above precedes the 16-bit distance of a match. */
enum { SHORTEST_MATCH = 4, LONGEST_RUN = 127, MATCH = 128, HASH_BITS = 12, PROBES = 8 };

static inline long packed_bound(long size) { return size + size / LONGEST_RUN + 2; }

static inline uint8_t *pack_literals(uint8_t *out, const uint8_t *data, long size) {
    for (long run; size; data += run, out += run, size -= run) {
        *out++ = run = size < LONGEST_RUN ? size : LONGEST_RUN;
        memcpy(out, data, run);
    }
    return out;
}

/* Packs less than 64 KiB, and returns the packed size. Like zlib, it allocates its tables. */
static inline long pack(uint8_t *packed, const uint8_t *data, long size) {
    uint16_t *latest = zeroed(1 << HASH_BITS, sizeof(uint16_t)), *earlier = allocate(size, sizeof(uint16_t));
    uint8_t *out = packed;
    long done = 0;
    for (long at = 1; at + SHORTEST_MATCH <= size; at++) {
        uint32_t start;
        memcpy(&start, data + at, sizeof start);
        uint16_t *slot = &latest[start * 2654435761u >> (32 - HASH_BITS)], distance = 0;
        earlier[at] = *slot, *slot = at;
        if (at < done) continue;
        long best = 0, most = size - at < LONGEST_RUN ? size - at : LONGEST_RUN;
        for (long from = earlier[at], probes = PROBES; from && probes--; from = earlier[from]) {
            long length = 0;
            while (length < most && data[from + length] == data[at + length]) length++;
            if (length > best) best = length, distance = at - from;
        }
        if (best < SHORTEST_MATCH) continue;
        out = pack_literals(out, data + done, at - done);
        *out++ = MATCH + best, *out++ = distance, *out++ = distance >> 8;
        done = at + best;
    }
    free(latest), free(earlier);
    return pack_literals(out, data + done, size - done) - packed;
}

/* Returns the unpacked size. */
static inline long unpack(uint8_t *data, const uint8_t *packed, long size) {
    uint8_t *out = data;
    for (const uint8_t *end = packed + size; packed < end;) {
        int code = *packed++;
        const uint8_t *from = code < MATCH ? packed : out - (packed[0] | packed[1] << 8);
        packed += code < MATCH ? code : 2;
        for (int left = code % MATCH; left; left--) *out++ = *from++;
    }
    return out - data;
}
