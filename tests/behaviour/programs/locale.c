/* A locale and a converter that one thread loads serve a thread that is older. */
#include "check.h"
#include <iconv.h>
#include <locale.h>
#include <wctype.h>

static iconv_t converter;

static void *load(void *unused) {
    CHECK(setlocale(LC_ALL, "C.UTF-8"));
    CHECK((converter = iconv_open("KOI8-R", "UTF-8")) != (iconv_t)-1);
    return unused;
}

int main(void) {
    in_threads(1, load);
    wchar_t wide;
    CHECK(mbtowc(&wide, "ж", 2) == 2 && towupper(wide) == L'Ж');
    char converted, *in = "ж", *out = &converted;
    size_t in_left = 2, out_left = 1;
    CHECK(iconv(converter, &in, &in_left, &out, &out_left) == 0 && converted == '\xd6');
}
