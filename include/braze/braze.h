/*===- braze.h - The C API of Braze's runtime -------------------*- C -*-===*/

#ifndef BRAZE_BRAZE_H
#define BRAZE_BRAZE_H

/* NOLINTBEGIN(modernize-*, performance-enum-size) */
#include "braze/Version.h"

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum BrazeStatus {
  BrazeOk = 0,
  BrazeInternalError = 1,
  BrazeInputError = 2,
  BrazeExecutionError = 3,
  BrazeArtifactError = 4,
  BrazeDeviceUnavailableError = 5,
  BrazeDeviceMemoryError = 6,
  BrazeDeviceLostError = 7
} BrazeStatus;

/* The values are PyTorch's. */
typedef enum BrazeDType {
  BrazeUInt8 = 0,
  BrazeInt8 = 1,
  BrazeInt16 = 2,
  BrazeInt32 = 3,
  BrazeInt64 = 4,
  BrazeFloat16 = 5,
  BrazeFloat32 = 6,
  BrazeFloat64 = 7,
  /* A real part and then an imaginary one, of float32 or of float64. */
  BrazeComplex64 = 9,
  BrazeComplex128 = 10,
  BrazeBool = 11,
  BrazeBFloat16 = 15
} BrazeDType;

/* A tensor in host memory. It owns none of what it points to. */
typedef struct BrazeTensor {
  /* The caller sets this to sizeof(BrazeTensor), so that the struct can grow.
   */
  size_t structSize;
  const void *data;
  /* A BrazeDType. */
  int32_t dtype;
  int32_t rank;
  const int64_t *shape;
  /* In bytes; NULL for a contiguous tensor. */
  const int64_t *strides;
} BrazeTensor;

/* Zero means the default for each field but the first. */
typedef struct BrazeLoadOptions {
  size_t structSize;
  /* The most threads that one call uses; by default, every usable core. */
  int32_t threads;
  /* The device's number among the devices of the model's kind. */
  int32_t deviceNumber;
  /* How long to wait for a device that another process holds. */
  double waitSeconds;
  /* Not 0 to map the weights of a file, so that processes share them. The file
     must then not be changed in place while the model lives. */
  int32_t mapsWeights;
} BrazeLoadOptions;

/* The pointers in BrazeMethodInfo and BrazeTensorInfo are valid as long as the
   model. */
typedef struct BrazeMethodInfo {
  size_t structSize;
  const char *name;
  size_t inputCount, outputCount;
} BrazeMethodInfo;

typedef struct BrazeTensorInfo {
  size_t structSize;
  const char *name;
  /* A BrazeDType. */
  int32_t dtype;
  int32_t rank;
  /* -1 for each size that varies. */
  const int64_t *shape;
  /* The name or the formula of each size that varies, and NULL for the rest. */
  const char *const *symbols;
  /* Not 0 for an input that calls write to. */
  int32_t isWritten;
} BrazeTensorInfo;

/* The caller's memory for one result, which will be contiguous. */
typedef struct BrazeOutput {
  size_t structSize;
  /* Host memory that is aligned to an element and overlaps no other tensor. */
  void *data;
  size_t capacity;
  /* NULL, or room for each of the result's sizes. */
  int64_t *shape;
  /* Receives the result's size in bytes. This and `shape` are set even if the
     result exceeds `capacity`, so that the caller can retry with more room. */
  size_t bytes;
} BrazeOutput;

/* Zero means the default for each field but the first. Of the model's own
   generation_config, only the stop tokens apply. */
typedef struct BrazeGenerateOptions {
  size_t structSize;
  /* By default, as many as the context has room for. */
  int64_t maxNewTokens;
  /* By default the likeliest token is taken. topK, topP and seed need a
     temperature above 0. */
  double temperature;
  int64_t topK;
  double topP;
  uint64_t seed;
  double repetitionPenalty;
  /* NULL means the model's own stop tokens. */
  const int64_t *stopTokens;
  size_t stopTokenCount;
} BrazeGenerateOptions;

/* Receives each new token, including the stop token, and returns 0 to end
   early. It must not call the model. */
typedef int32_t BrazeTokenCallback(int64_t token, void *data);

typedef struct BrazeModel BrazeModel;
typedef struct BrazeResults BrazeResults;

/* The library's release, where BRAZE_VERSION is the header's. */
const char *brazeGetVersion(void);

/* Why this thread's last failing call failed; valid until the next one. */
const char *brazeLastError(void);

/* With 0 `threads`, the model uses every usable core. */
BrazeStatus brazeLoadModel(const char *path, int32_t threads,
                           BrazeModel **model);
/* `options` may be NULL. */
BrazeStatus brazeLoadModelWithOptions(const char *path,
                                      const BrazeLoadOptions *options,
                                      BrazeModel **model);
/* Takes the bytes of a file, which the caller may then free. */
BrazeStatus brazeLoadModelFromMemory(const void *data, size_t size,
                                     const BrazeLoadOptions *options,
                                     BrazeModel **model);
/* Shares the code and the weights, and copies the state. */
BrazeStatus brazeCloneModel(const BrazeModel *model, BrazeModel **clone);
/* No call to the model may be under way. */
void brazeFreeModel(BrazeModel *model);

/* Adds the driver in a shared library, for the models that are loaded later. */
BrazeStatus brazeLoadPlugin(const char *path);

/* The JSON that the model was saved with, or "". */
const char *brazeGetMetadata(const BrazeModel *model);
size_t brazeCountMethods(const BrazeModel *model);
BrazeStatus brazeGetMethodInfo(const BrazeModel *model, size_t index,
                               BrazeMethodInfo *info);
/* Here and below, a NULL `method` means the first. */
BrazeStatus brazeGetInputInfo(const BrazeModel *model, const char *method,
                              size_t index, BrazeTensorInfo *info);
BrazeStatus brazeGetOutputInfo(const BrazeModel *model, const char *method,
                               size_t index, BrazeTensorInfo *info);

/* Takes all new weights or, on an error, none. The names are the keys of the
   model's state dict, and any other is an error. Each call that is under way
   ends with the old weights. */
BrazeStatus brazeLoadWeights(BrazeModel *model, const char *const *names,
                             const BrazeTensor *const *tensors, size_t count);
/* Move the model onto its device, or off it. A call attaches the model if need
   be. */
BrazeStatus brazeAttachModel(const BrazeModel *model);
BrazeStatus brazeDetachModel(const BrazeModel *model);

/* Any number of threads may run one model at once. The caller owns `*results`,
   which may outlive the model. A model that writes to an input does so through
   its `data`. */
BrazeStatus brazeRunModel(const BrazeModel *model,
                          const BrazeTensor *const *inputs, size_t count,
                          BrazeResults **results);
/* Like brazeRunModel, for an entry point by name. */
BrazeStatus brazeRunMethod(const BrazeModel *model, const char *method,
                           const BrazeTensor *const *inputs, size_t count,
                           BrazeResults **results);
/* Like brazeRunMethod, but writes the results into the caller's memory, whose
   contents are undefined after a failure. */
BrazeStatus brazeRunInto(const BrazeModel *model, const char *method,
                         const BrazeTensor *const *inputs, size_t inputCount,
                         BrazeOutput *const *outputs, size_t outputCount);

/* The next five functions take a model from compile_generation. Calls to one
   such model are serialized, and a failure leaves its tokens unchanged. */

/* Generates a continuation of the `count` tokens of `prompt`, reusing the
   prefix that is in the KV cache. `options` may be NULL. */
BrazeStatus brazeGenerate(BrazeModel *model, const int64_t *prompt,
                          size_t count, const BrazeGenerateOptions *options,
                          BrazeTokenCallback *callback, void *data);
/* Appends int64 `ids` of the shape [sequences, tokens]. The one result has the
   float32 logits of each sequence's last token, or with `keepsAll` of each. */
BrazeStatus brazeFeed(BrazeModel *model, const BrazeTensor *ids,
                      int32_t keepsAll, BrazeResults **results);
BrazeStatus brazeCountTokens(BrazeModel *model, int64_t *length);
/* Forgets the tokens after `length`. */
BrazeStatus brazeRewind(BrazeModel *model, int64_t length);
/* Gives an encoder-decoder the inputs of its method "encode". Prompts and ids
   are then the decoder's. */
BrazeStatus brazeEncode(BrazeModel *model, const BrazeTensor *const *inputs,
                        size_t count);

size_t brazeCountResults(const BrazeResults *results);
/* Fills in `tensor`, which is contiguous and valid as long as `results`. */
BrazeStatus brazeGetResult(const BrazeResults *results, size_t index,
                           BrazeTensor *tensor);
void brazeFreeResults(BrazeResults *results);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif /* BRAZE_BRAZE_H */
