//===- Version.h - The release ----------------------------------*- C++ -*-===//

#ifndef BRAZE_VERSION_H
#define BRAZE_VERSION_H

#define BRAZE_VERSION "0.1.0"

#endif // BRAZE_VERSION_H
