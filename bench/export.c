// Runs a model from C: export MODEL THREADS RUNS < inputs > outputs. export.py builds it twice: on the exported
// library with -DEXPORTED, and otherwise on onnxruntime, with the numbers of its slots. Both get names.h.
// A tensor is its type, rank, size in bytes and shape, as int64, and then its data. Before the outputs' data come two
// doubles: the monotonic clock at the first result, and the median seconds of the later runs.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "names.h"
#include "net.h"

static jitort_tensor inputs[net_input_count];
static int64_t input_bytes[net_input_count];
static void *results[net_output_count];

static void fail(const char *cause) { fprintf(stderr, "%s\n", cause), exit(1); }

#ifdef EXPORTED
static net_session *session;

static void start(const char *model, int threads) {
  if (!(session = net_open(threads))) fail(net_error(NULL));
}

static void run(void) {
  jitort_tensor outputs[net_output_count];
  if (net_run(session, inputs, outputs)) fail(net_error(session));
  for (int n = 0; n < net_output_count; n++) results[n] = outputs[n].data;
}
#else
void *(**OrtGetApiBase(void))(uint32_t);
static void *(**api)(), *session, *values[net_input_count], *outputs[net_output_count];

#define CALL(name, ...) api[SLOT_##name](__VA_ARGS__)
#define CHECK(...) check(CALL(__VA_ARGS__))

static void check(void *status) {
  if (status) fail(CALL(GetErrorMessage, status));
}

static void start(const char *model, int threads) {
  void *env, *options, *cpu;
  api = OrtGetApiBase()[0](11);
  CHECK(CreateEnv, 3, "bench", &env);
  CHECK(CreateSessionOptions, &options);
  CHECK(SetIntraOpNumThreads, options, threads);
  CHECK(CreateSession, env, model, options, &session);
  CHECK(CreateCpuMemoryInfo, 1, 0, &cpu);
  for (int n = 0; n < net_input_count; n++) {
    jitort_tensor *x = &inputs[n];
    CHECK(CreateTensorWithDataAsOrtValue, cpu, x->data, input_bytes[n], x->shape, (size_t)x->rank, x->type, &values[n]);
  }
}

static void run(void) {
  for (int n = 0; n < net_output_count; n++) CALL(ReleaseValue, outputs[n]), outputs[n] = NULL;
  CHECK(Run, session, NULL, INPUTS, values, (size_t)net_input_count, OUTPUTS, (size_t)net_output_count, outputs);
  for (int n = 0; n < net_output_count; n++) CHECK(GetTensorMutableData, outputs[n], &results[n]);
}
#endif

static void take(void *to, size_t size) {
  if (fread(to, 1, size, stdin) != size) fail("The inputs are cut short");
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

static int ascending(const void *a, const void *b) {
  return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(int count, char **arguments) {
  if (count != 4) fail("It needs three arguments");
  for (int n = 0; n < net_input_count; n++) {
    int64_t head[3];
    take(head, sizeof head);
    inputs[n] = (jitort_tensor){malloc((input_bytes[n] = head[2]) + 1), head[0], head[1], {0}};
    take(inputs[n].shape, head[1] * sizeof(int64_t));
    take(inputs[n].data, head[2]);
  }
  start(arguments[1], atoi(arguments[2]));
  run();
  int runs = atoi(arguments[3]);
  double first = seconds(), *times = calloc(runs + 1, sizeof(double));
  for (int n = 0; n < runs; n++) times[n] = -seconds(), run(), times[n] += seconds();
  qsort(times, runs, sizeof(double), ascending);
  fwrite((double[]){first, times[runs / 2]}, sizeof(double), 2, stdout);
  for (int n = 0; n < net_output_count; n++) fwrite(results[n], 1, OUTPUT_BYTES[n], stdout);
}
