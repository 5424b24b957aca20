schema_version: 1
name: people-in-rooms
vocabulary:
  variables: [
    Alice, Bruno, Chloe, Diego, Elena, Farid, Grace, Hugo, Irene, Jonas, Keiko, Liam, Maya, Nadia, Oscar, Priya
  ]
  temporary_variable: Taylor
  values: [
    kitchen, garden, attic, cellar, library, hallway, garage, office, bedroom, bathroom, pantry, study, lounge,
    porch, balcony, basement, workshop, gallery, chapel, theatre, museum, bakery, pharmacy, market, station,
    airport, harbour, stadium, gym, cafe, diner, canteen, classroom, laboratory, clinic, hospital, bank, hotel,
    lobby, courtyard, orchard, meadow, forest, barn, stable, greenhouse, shed, tower, dungeon, castle, palace,
    temple, school, college, nursery, studio, factory, warehouse, mill, forge, brewery, dairy, vineyard, park,
    playground, plaza, arcade, cinema, casino, ballroom, cloakroom, laundry, sauna, spa, salon, bookshop, boutique,
    florist, kiosk, tavern, inn, cabin, cottage, tent, lighthouse, boathouse, marina, aquarium, zoo, observatory,
    planetarium, archive, vault, armoury, barracks, courthouse, embassy, foyer, loft, terrace
  ]
templates:
  task_description: "People move from place to place, one at a time. Say where each one ends up."
  assign_constant: "$target walks into the $value."
  assign_reference: "$target walks over to where $source is now."
  assign_increment: null
  answer_prompt: "Where everyone ends up:"
  state_assertion: "$variable is in the $value."
  filler_easy: "$filler_dots"
  filler_medium: "Announcement $filler_index moves nobody."
  filler_hard: "An outdated rumour, to be ignored, puts $variable in the $value."
layout:
  prompt_blocks: [task_description, program, answer_prompt]
  block_separator: "\n\n"
  instruction_separator: " "
  completion_separator: " "
  trailing_newline: false
