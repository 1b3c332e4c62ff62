// Steps silero_vad through a libonnxruntime: c_api LIBRARY MODEL THREADS STEPS. c_api.py defines the slots' numbers.
// It prints the microseconds of a step, with all the calls around Run, and then the state that the steps left.
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SAMPLES = 576, STATE = 256, CHUNKS = 50, FLOAT = 1, INT64 = 7 };

static void *(**api)();

#define CALL(name, ...) api[SLOT_##name](__VA_ARGS__)
#define CHECK(...) check(CALL(__VA_ARGS__))

static void check(void *status) {
  if (status) fprintf(stderr, "%s\n", (char *)CALL(GetErrorMessage, status)), exit(1);
}

static void *tensor(void *cpu, void *data, size_t size, int64_t *shape, size_t rank, int type) {
  void *value;
  CHECK(CreateTensorWithDataAsOrtValue, cpu, data, size, shape, rank, type, &value);
  return value;
}

// Its state replaces the old one.
static float step(void *session, void *cpu, float *audio, void **state) {
  const char *input_names[] = {"input", "state", "sr"}, *output_names[] = {"output", "stateN"};
  int64_t rate = 16000, shape[] = {1, SAMPLES};
  void *inputs[] = {tensor(cpu, audio, 4 * SAMPLES, shape, 2, FLOAT), *state, tensor(cpu, &rate, 8, NULL, 0, INT64)};
  void *outputs[2] = {NULL};
  float *speech;
  CHECK(Run, session, NULL, input_names, inputs, (size_t)3, output_names, (size_t)2, outputs);
  CHECK(GetTensorMutableData, outputs[0], &speech);
  float result = *speech;
  for (int i = 0; i < 3; i++) CALL(ReleaseValue, inputs[i]);
  CALL(ReleaseValue, outputs[0]);
  *state = outputs[1];
  return result;
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

int main(int count, char **arguments) {
  void *library = count == 5 ? dlopen(arguments[1], RTLD_NOW) : NULL, *env, *options, *session, *cpu;
  if (!library) return fprintf(stderr, "%s\n", count == 5 ? dlerror() : "It needs four arguments"), 1;
  void *(**base)(uint32_t) = ((void *(*)(void))dlsym(library, "OrtGetApiBase"))();
  api = base[0](11);
  CHECK(CreateEnv, 3, "bench", &env);
  CHECK(CreateSessionOptions, &options);
  CHECK(SetIntraOpNumThreads, options, atoi(arguments[3]));
  CHECK(CreateSession, env, arguments[2], options, &session);
  CHECK(CreateCpuMemoryInfo, 1, 0, &cpu);

  static float audio[CHUNKS * SAMPLES], zeros[STATE], checked[STATE];
  for (int i = 0; i < CHUNKS * SAMPLES; i++) audio[i] = 0.3 * sin(0.09 * i + 1e-4 * i * i);
  void *state = tensor(cpu, zeros, sizeof zeros, (int64_t[]){2, 1, STATE / 2}, 3, FLOAT);
  for (int i = 0; i < CHUNKS; i++) step(session, cpu, audio + i * SAMPLES, &state);
  float *numbers;
  CHECK(GetTensorMutableData, state, &numbers);
  for (int i = 0; i < STATE; i++) checked[i] = numbers[i];

  int steps = atoi(arguments[4]);
  double start = seconds();
  for (int i = 0; i < steps; i++) step(session, cpu, audio + i % CHUNKS * SAMPLES, &state);
  printf("%.3f", 1e6 * (seconds() - start) / steps);
  for (int i = 0; i < STATE; i++) printf(" %.8g", checked[i]);
}
