// Decodes and transforms images. Each call throws BadExample with the cause alone, to which the
// caller adds the file and the record.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <lockstep/data/transforms.hpp>

namespace lockstep::data::images {

class Resampler;

/// Whether the bytes begin as those of an image that can be decoded.
bool is_image(std::span<const std::byte> bytes);

/// Reads the upright image's [channels, height, width] from its header. It has 1 channel or 3.
Shape probe(std::span<const std::byte> encoded);

/// What the transforms make of an image of this shape. Throws InputError if they cannot take it. A
/// normalization of three channels gives a grey image three.
Shape transformed_shape(const Shape& image, const Transforms& transforms);

/// Decodes and transforms an image into `to`, which has `shape` and its number of channels. Pixels
/// run from 0 to 1 before any normalization. Grey fills three channels, and color gives its luma to
/// one. Several threads may call it at once.
void load(std::span<const std::byte> encoded, const Transforms& transforms, const ExampleKey& key,
          const Shape& shape, float* to);

/// Transforms an image of floats, of the shape `stored`, into `to`.
void transform(float* image, const Shape& stored, const Transforms& transforms,
               const ExampleKey& key, Resampler& resampler, float* to);

/// Appends the deterministic form of the transforms to those that an encoding has.
void note_transforms(const Transforms& transforms, Encoding& encoding);

}  // namespace lockstep::data::images
