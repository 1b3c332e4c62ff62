// Reads a digit through onnxruntime's C API. Nothing here knows of jitort: see docs/c-api.md.
#include <stdio.h>
#include <stdlib.h>

#include "onnxruntime_c_api.h"

static const char *picture[8] = {
    " ###### ",
    "     ## ",
    "    ##  ",
    "  ##### ",
    "   ##   ",
    "   ##   ",
    "  ##    ",
    "  ##    ",
};

static const OrtApi *api;

static void check(OrtStatus *status) {
  if (!status) return;
  fprintf(stderr, "%s\n", api->GetErrorMessage(status));
  api->ReleaseStatus(status);
  exit(1);
}

int main(int count, char **arguments) {
  OrtEnv *env;
  OrtSessionOptions *options;
  OrtSession *session;
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  check(api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "digits", &env));
  check(api->CreateSessionOptions(&options));
  check(api->CreateSession(env, count > 1 ? arguments[1] : "examples/digits.onnx", options, &session));

  float pixels[64], *probabilities;
  for (int i = 0; i < 64; i++) pixels[i] = picture[i / 8][i % 8] == '#';
  int64_t shape[] = {1, 1, 8, 8};
  OrtMemoryInfo *cpu;
  OrtValue *input, *output = NULL;
  check(api->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &cpu));
  check(api->CreateTensorWithDataAsOrtValue(cpu, pixels, sizeof pixels, shape, 4, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                            &input));

  const char *input_names[] = {"images"}, *output_names[] = {"probabilities"};
  const OrtValue *inputs[] = {input};
  check(api->Run(session, NULL, input_names, inputs, 1, output_names, 1, &output));
  check(api->GetTensorMutableData(output, (void **)&probabilities));
  int best = 0;
  for (int digit = 1; digit < 10; digit++)
    if (probabilities[digit] > probabilities[best]) best = digit;
  printf("It is a %d, with probability %.2f\n", best, probabilities[best]);

  api->ReleaseValue(output);
  api->ReleaseValue(input);
  api->ReleaseMemoryInfo(cpu);
  api->ReleaseSession(session);
  api->ReleaseSessionOptions(options);
  api->ReleaseEnv(env);
}
