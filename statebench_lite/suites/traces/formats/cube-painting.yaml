schema_version: 1
name: cube-painting
vocabulary:
  variables: [
    cube 1, cube 2, cube 3, cube 4, cube 5, cube 6, cube 7, cube 8, cube 9, cube 10, cube 11, cube 12, cube 13,
    cube 14, cube 15, cube 16
  ]
  temporary_variable: mixing cube
  values: [
    red, blue, green, yellow, orange, purple, pink, brown, black, white, grey, cyan, magenta, teal, navy, maroon,
    olive, lime, gold, silver, bronze, copper, amber, beige, coral, crimson, emerald, indigo, ivory, jade, khaki,
    lavender, lemon, lilac, mauve, mint, mustard, ochre, peach, pearl, plum, rose, ruby, rust, saffron, salmon,
    sapphire, scarlet, sepia, tan, taupe, turquoise, violet, vermilion, aqua, azure, apricot, auburn, burgundy,
    caramel, cerise, charcoal, cherry, chestnut, chocolate, cinnamon, cobalt, cream, ebony, fuchsia, garnet, ginger,
    hazel, honey, mahogany, moss, orchid, periwinkle, pewter, pistachio, pumpkin, raspberry, sage, sand, sienna,
    slate, steel, tangerine, topaz, umber, walnut, wheat, wine, almond, amethyst, brick, celadon, denim, fern,
    graphite
  ]
templates:
  task_description: "Some cubes are recoloured, one step at a time. Say which colour each one ends with."
  assign_constant: "Give $target a coat of $value."
  assign_reference: "Give $target the colour that $source has now."
  assign_increment: null
  answer_prompt: "When the paint has dried:"
  state_assertion: "$variable is $value."
  filler_easy: "$filler_dots"
  filler_medium: "Workshop remark $filler_index concerns no cube."
  filler_hard: "An outdated photo, to be ignored, shows $variable in $value."
layout:
  prompt_blocks: [task_description, program, answer_prompt]
  block_separator: "\n\n"
  instruction_separator: " "
  completion_separator: " "
  trailing_newline: false
