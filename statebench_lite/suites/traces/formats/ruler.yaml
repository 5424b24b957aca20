schema_version: 1
name: ruler
filler_corpus_path: essay.txt
vocabulary:
  variables: [
    acorn, anchor, badger, banjo, basket, beacon, bison, candle, canyon, cedar, comet, cricket, dolphin, ember,
    falcon, fiddle, glacier, hammer, harvest, heron, island, jasmine, kettle, ladder, lantern, lizard, magnet,
    marble, meteor, nickel, otter, paddle, pebble, pepper, quartz, rabbit, ribbon, river, saddle, shadow, spider,
    thimble, thunder, tulip, velvet, violin, walrus, willow, zebra
  ]
  temporary_variable: temporary
  variable_selection: sample-without-replacement
  value_selection: random-seven-digit
templates:
  task_description: "The text below gives words magic numbers, and may change them later. Keep track of them."
  assign_constant: "The magic number of $target is now $value."
  assign_reference: "The magic number of $target becomes that of $source."
  assign_increment: null
  answer_prompt: "What are the magic numbers of $query_variables at the end?"
  state_assertion: "$variable has $value."
  filler_easy: "$filler_text"
  filler_medium: "$filler_text"
  filler_hard: "$filler_text"
layout:
  prompt_blocks: [task_description, program, answer_prompt]
  block_separator: "\n\n"
  instruction_separator: "\n"
  completion_separator: " "
  trailing_newline: false
