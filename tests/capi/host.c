// A program that links to libonnxruntime: host SCENARIO MODEL. The model doubles a float[n] called x into y.
#define _GNU_SOURCE
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "onnxruntime_c_api.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

static const OrtApi *api;
static const char *path;
static OrtEnv *env;
static OrtSession *session;

static void check(OrtStatus *status) {
  if (!status) return;
  printf("%d: %s\n", api->GetErrorCode(status), api->GetErrorMessage(status));
  api->ReleaseStatus(status);
  exit(0);
}

static OrtSession *open_session(void) {
  OrtSessionOptions *options;
  OrtSession *made;
  check(api->CreateSessionOptions(&options));
  check(api->SetIntraOpNumThreads(options, 2));
  check(OrtSessionOptionsAppendExecutionProvider_CPU(options, 1));
  check(api->CreateSession(env, path, options, &made));
  api->ReleaseSessionOptions(options);
  return made;
}

// With a wrong name the run fails, in Python.
static void run(OrtSession *on, int64_t count, float seed, const char *name) {
  const char *output_name = "y";
  float x[64], *y;
  OrtMemoryInfo *cpu;
  OrtValue *input, *output = NULL;
  OrtTensorTypeAndShapeInfo *info;
  size_t found;
  for (int i = 0; i < 64; i++) x[i] = seed + i;
  check(api->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &cpu));
  check(api->CreateTensorWithDataAsOrtValue(cpu, x, sizeof x, &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  api->ReleaseMemoryInfo(cpu);
  OrtStatus *status = api->Run(on, NULL, &name, &input, 1, &output_name, 1, &output);
  api->ReleaseValue(input);
  if (strcmp(name, "x")) {
    REQUIRE(status && !output);
    return api->ReleaseStatus(status);
  }
  check(status);
  check(api->GetTensorTypeAndShape(output, &info));
  check(api->GetTensorShapeElementCount(info, &found));
  api->ReleaseTensorTypeAndShapeInfo(info);
  check(api->GetTensorMutableData(output, &y));
  REQUIRE(found == (size_t)count && y[0] == 2 * x[0] && y[count - 1] == 2 * x[count - 1]);
  api->ReleaseValue(output);
}

static long resident_kilobytes(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  REQUIRE(fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE) / 1024;
}

static void repeat(int runs, int sessions) {
  for (int i = 0; i < runs; i++) run(session, 2 + i % 63, i, i % 20 ? "x" : "wrong");
  for (int i = 0; i < sessions; i++) {
    OrtSession *other = open_session();
    run(other, 5, i, "x");
    run(other, 6, i, "x");
    api->ReleaseSession(other);
  }
}

static void *share(void *number) {
  OrtEnv *own;  // The threads also race to start Python.
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  check(api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "host", &own));
  pthread_mutex_lock(&mutex);
  if (!session) env = own, session = open_session();
  pthread_mutex_unlock(&mutex);
  for (int i = 0; i < 5000; i++) run(session, 1 + (i + (long)number) % 64, (long)number, i % 100 ? "x" : "wrong");
  return NULL;
}

static void at_exit(void) {
  run(session, 3, 0, "x");
  api->ReleaseSession(session);
  api->ReleaseEnv(env);
  puts("done");
}

static void open_late(void) {
  OrtStatus *status = api->CreateSession(env, path, NULL, &session);
  REQUIRE(status && !session);
  puts(api->GetErrorMessage(status));
}

static void on_signal(int number) { printf("signal %d\n", number); }

int main(int count, char **arguments) {
  REQUIRE(count == 3);
  const char *scenario = arguments[1];
  path = arguments[2];
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (!strcmp(scenario, "threads")) {
    pthread_t threads[8];
    for (long i = 0; i < 8; i++) pthread_create(&threads[i], NULL, share, (void *)i);
    for (long i = 0; i < 8; i++) pthread_join(threads[i], NULL);
    at_exit();
    return 0;
  }

  struct sigaction before[32], after;
  signal(SIGINT, SIG_DFL);
  signal(SIGCHLD, on_signal);
  for (int i = 1; i < 32; i++) sigaction(i, NULL, &before[i]);
  if (!strcmp(scenario, "manners")) atexit(at_exit);
  if (!strcmp(scenario, "late")) atexit(open_late);
  check(api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "host", &env));
  session = open_session();
  run(session, 3, 0, "x");

  if (!strcmp(scenario, "manners")) {
    for (int i = 1; i < 32; i++) REQUIRE(sigaction(i, NULL, &after) || after.sa_handler == before[i].sa_handler);
    REQUIRE(!strcmp(setlocale(LC_ALL, NULL), "C") && !getenv("LC_CTYPE"));
    return 0;
  }
  if (!strcmp(scenario, "late")) return 0;
  if (!strcmp(scenario, "memory")) {
    repeat(1000, 100);
    long start = resident_kilobytes();
    repeat(100000, 0);
    long middle = resident_kilobytes();
    repeat(0, 1000);
    printf("%ld %ld ", middle - start, resident_kilobytes() - middle);
  }
  if (!strcmp(scenario, "fork")) {
    int status;
    signal(SIGCHLD, SIG_DFL);
    if (fork()) REQUIRE(wait(&status) > 0 && !status);
    run(session, 3, 0, "x");
    REQUIRE(!system("grep -q jitort-worker /proc/$PPID/task/*/comm"));
    repeat(100, 1);
  }
  at_exit();
}
