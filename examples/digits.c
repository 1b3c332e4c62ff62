/* Reads handwritten digits from C, with no Python. From the repository's root:

       jitort export examples/digits.onnx --name digits --output-dir build
       cc examples/digits.c -Ibuild -Lbuild -ldigits -Wl,-rpath,'$ORIGIN' -o build/digits
       build/digits
*/
#include <stdio.h>

#include "digits.h"

enum { FLOAT = 1, COUNT = 2, SIDE = 8, CLASSES = 10 };

/* The first images of digits.npz, in shades from 0 to 16. */
static const int SHADES[COUNT][SIDE][SIDE] = {
    {{ 0,  4, 16, 15,  2,  0,  0,  0},
     { 0, 11, 15, 15,  7,  0,  0,  0},
     { 0,  9, 10,  6, 14,  0,  0,  0},
     { 0,  0,  0,  7, 15,  0,  0,  0},
     { 0,  0,  0, 13, 10,  0,  0,  0},
     { 0,  0,  1, 16,  7,  2,  2,  0},
     { 0,  1, 12, 16, 15, 16, 15,  0},
     { 0,  4, 16, 16, 16, 12, 11,  0}},
    {{ 0,  1, 12, 15,  5,  0,  0,  0},
     { 0,  4, 15,  8, 15,  3,  0,  0},
     { 0,  0,  3,  1, 14,  4,  0,  0},
     { 0,  0,  4, 14, 16,  1,  0,  0},
     { 0,  0,  1, 10, 14, 15,  4,  0},
     { 0,  0,  0,  0,  0, 12,  8,  0},
     { 0,  4,  8,  4, 10, 16,  4,  0},
     { 0,  2, 12, 16, 13,  6,  0,  0}},
};

static void show(const int shades[SIDE][SIDE], const float *probabilities) {
    int best = 0;
    for (int row = 0; row < SIDE; row++) {
        for (int column = 0; column < 2 * SIDE; column++) putchar(" .:+#"[(shades[row][column / 2] + 2) / 4]);
        putchar('\n');
    }
    for (int digit = 0; digit < CLASSES; digit++)
        if (probabilities[digit] > probabilities[best]) best = digit;
    printf("This is a %d (probability %.3f).\n", best, probabilities[best]);
}

int main(void) {
    float pixels[COUNT][SIDE][SIDE];
    for (int n = 0; n < COUNT; n++)
        for (int row = 0; row < SIDE; row++)
            for (int column = 0; column < SIDE; column++) pixels[n][row][column] = SHADES[n][row][column] / 16.0f;

    digits_session *session = digits_open(0);
    if (!session) {
        fprintf(stderr, "%s\n", digits_error(NULL));
        return 1;
    }
    jitort_tensor images = {pixels, FLOAT, 4, {COUNT, 1, SIDE, SIDE}}, probabilities;
    int status = digits_run(session, &images, &probabilities);
    if (status) fprintf(stderr, "%s\n", digits_error(session));
    for (int n = 0; !status && n < COUNT; n++) show(SHADES[n], (const float *)probabilities.data + n * CLASSES);
    digits_close(session);
    return status;
}
