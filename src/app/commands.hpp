#pragma once

#include <array>

#include "app/command_line.hpp"

namespace lockstep::app {

void train(Communicator& communicator, const CommandLine& line);
void eval(Communicator& communicator, const CommandLine& line);
void predict(Communicator& communicator, const CommandLine& line);
void generate(Communicator& communicator, const CommandLine& line);
void show_data(Communicator& communicator, const CommandLine& line);
void doctor(Communicator& communicator, const CommandLine& line);
void stop(Communicator& communicator, const CommandLine& line);

/// The first is the default.
inline constexpr std::array commands{
    Command{"train", in_train, "", "Train a model (the default)", train},
    Command{"eval", in_eval, "RUN [--data FILE]",
            "Print the metrics on --data or the run's validation set, as JSON", eval},
    Command{"predict", in_predict, "RUN --data FILE --to FILE",
            "Write a row for each example, in the order of the input", predict},
    Command{"generate", in_generate, "RUN --prompt TEXT", "Continue a text with a language model",
            generate},
    Command{"data", in_data, "--data FILE", "Show a data set, and which rank reads what",
            show_data},
    Command{"doctor", in_doctor, "", "Check a launch: hosts, cores, GPUs, latency and bandwidth",
            doctor},
    Command{"stop", in_stop, "RUN", "Ask a running job to save and exit", stop}};

}  // namespace lockstep::app
