schema_version: 1
name: spreadsheet-cells-modular
vocabulary:
  variables: [
    cell A1, cell B1, cell C1, cell D1, cell E1, cell F1, cell G1, cell H1, cell I1, cell J1, cell K1, cell L1,
    cell M1, cell N1, cell O1, cell P1, cell Q1, cell R1, cell S1, cell T1, cell U1, cell V1, cell W1, cell X1,
    cell Y1, cell Z1
  ]
  temporary_variable: scratch cell
  values: [
    "0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12", "13", "14", "15", "16", "17", "18", "19",
    "20", "21", "22", "23", "24", "25", "26", "27", "28", "29", "30", "31", "32", "33", "34", "35", "36", "37",
    "38", "39", "40", "41", "42", "43", "44", "45", "46", "47", "48", "49", "50", "51", "52", "53", "54", "55",
    "56", "57", "58", "59", "60", "61", "62", "63", "64", "65", "66", "67", "68", "69", "70", "71", "72", "73",
    "74", "75", "76", "77", "78", "79", "80", "81", "82", "83", "84", "85", "86", "87", "88", "89", "90", "91",
    "92", "93", "94", "95", "96", "97", "98", "99"
  ]
templates:
  task_description: "Apply these edits to a spreadsheet in order, then say what each cell holds."
  assign_constant: "Type $value into $target."
  assign_reference: "Copy $source over $target."
  assign_increment: "Raise $target by $delta, modulo $modulus."
  answer_prompt: "The cells now read:"
  state_assertion: "$variable holds $value."
  filler_easy: "$filler_dots"
  filler_medium: "Margin remark $filler_index changes no cell."
  filler_hard: "An outdated printout, to be ignored, shows $variable with $value."
layout:
  prompt_blocks: [task_description, program, answer_prompt]
  block_separator: "\n\n"
  instruction_separator: " "
  completion_separator: " "
  trailing_newline: false
