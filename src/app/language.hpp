// The options of language models that follow from a model's folder, its adapters and the data.
#pragma once

#include "app/resolve.hpp"

namespace lockstep::app {

/// Reads the config of the adapters in --init, if that is a folder of PEFT's, and checks that
/// --model has one meaning. All ranks call it together, and only rank 0 looks at the folders.
/// Throws InputError.
CommandLine with_folders_read(Communicator& communicator, CommandLine line);

/// Adds what folders imply. That of --model has the weights and the tokenizer. The line's adapters
/// have their rank and targets. With --lora, the pretrained weights become --base. Throws
/// InputError.
Layer with_folder_options(Layer chosen, const CommandLine& line);

/// Puts a model's folder that the user gave in place of the base of a run's adapters, so that the
/// checksum decides whether they belong together.
Layer with_given_base(Layer inherited, const Layer& given);

/// Derives the context, the tokenizer and the vocabulary. Throws InputError.
void resolve_language(Resolved& resolved);

/// Returns the longest context that a published model gets without --context. It is no less than
/// the one that a run was trained with.
std::int64_t default_context(const Resolved& resolved);

/// Makes the rows of JSONL as long as a published model's examples need, unless --context is given.
/// All ranks call it together.
void fit_context_to_data(Communicator& communicator, Resolved& resolved);

/// Throws InputError if text would be read as bytes for a model whose tokens are not bytes.
void require_tokenizer(const Resolved& resolved);

}  // namespace lockstep::app
